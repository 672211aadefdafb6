"""The error for unusable input, and helpers for writing its message."""

import difflib
from collections.abc import Iterable

_SUGGESTION = "; did you mean "
TRAINING_RANGE = "; training had "


class InputError(ValueError):
    """Something the user sent cannot be used. The message names the cause and the fix."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class UnknownParameterError(InputError, TypeError):
    """Also a `TypeError`, which is what Python raises for an unknown keyword."""


def check_version(what: str, version: int, newest: int) -> None:
    """Reject data that a later release stored. Call it before reading any other field."""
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


def without_training_values(message: str) -> str:
    """Remove the end of a message that suggests a category or gives a range seen in training."""
    return message.partition(_SUGGESTION)[0].partition(TRAINING_RANGE)[0]
