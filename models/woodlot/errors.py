"""What Woodlot tells its users: refusals that name their cause, and warnings."""

import difflib
import inspect
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace

_SUGGESTION = "; did you mean "


class InputError(ValueError):
    """Something the user sent cannot be used. The message names the cause and the fix."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class WoodlotWarning(UserWarning):
    """The category under which the library raises its notices."""


@dataclass(frozen=True)
class Notice:
    """Something the user should know about a result that was still produced."""

    code: str
    message: str
    column: str | None = None

    def without_suggestion(self) -> "Notice":
        """Without the ending from `did_you_mean`, which may name a category seen in training."""
        return replace(self, message=self.message.partition(_SUGGESTION)[0])


def raise_as_warnings(notices: Iterable[Notice]) -> None:
    """Pass notices to a library user. The service returns them in its replies instead."""
    # The line to point at is the nearest outside Woodlot, however deep the notice arose.
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("woodlot."):
        level, frame = level + 1, frame.f_back
    for notice in dict.fromkeys(notices):
        warnings.warn(notice.message, WoodlotWarning, stacklevel=level)


def check_version(what: str, version: int, newest: int) -> None:
    """Refuse something that a later release stored. Call it before reading any other field."""
    if version > newest:
        raise InputError(
            "newer_format",
            f"{what} has format version {version}, and this release reads up to version {newest}; "
            "upgrade Woodlot",
        )


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """The end of a message that suggests the closest choice; empty when none is close."""
    by_folded_name = {choice.casefold(): choice for choice in choices}
    closest = difflib.get_close_matches(name.casefold(), by_folded_name, n=1)
    return f"{_SUGGESTION}{by_folded_name[closest[0]]!r}?" if closest else ""
