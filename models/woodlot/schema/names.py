"""Finding a column by its name."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from woodlot.base.errors import InputError, did_you_mean
from woodlot.schema.cells import quote_some

FEATURE_ADVICE = "add it, with null or an empty cell where the value is unknown"


def _folded(name: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def match_names(wanted: Collection[str], present: Iterable[str]) -> dict[str, str]:
    """For each wanted name that is present, how it is spelled there.

    Letter case and padding may differ, where that leaves only one candidate.
    """
    offered = set(present)
    matches = {name: name for name in wanted if name in offered}
    if len(matches) == len(wanted):
        return matches
    candidates: dict[str, list[str]] = {}
    for name in offered - matches.keys():
        candidates.setdefault(_folded(name), []).append(name)
    for name in wanted:
        if name not in matches and len(candidates.get(_folded(name), ())) == 1:
            matches[name] = candidates.pop(_folded(name))[0]
    return matches


def unknown_column(name: str, present: Collection[str]) -> InputError:
    hint = did_you_mean(name, present) or f"; the columns are {quote_some(list(present), 20)}"
    return InputError("unknown_column", f"no column {name!r}{hint}")


def missing_columns(
    absent: list[str], spare: Iterable[str], row: int | None = None, advice: str = FEATURE_ADVICE
) -> InputError:
    """The error for a table, or for one JSON row, that lacks columns which a model needs."""
    place = "the table" if row is None else f"row {row + 1}"
    others = f" (nor {quote_some(absent[1:], 10)})" if absent[1:] else ""
    hint = did_you_mean(absent[0], map(str, spare)).replace("did you mean", "is it")
    message = f"{place} has no column {absent[0]!r}{others}: {advice}{hint}"
    return InputError("missing_column", message)


def kept_columns(keep: Sequence[str] | None, present: Iterable[str]) -> list[str]:
    """The columns that a request's `keep` means: all of them for `*` alone."""
    if not keep:
        return []
    names = dict.fromkeys(present)
    if list(keep) == ["*"]:
        return list(names)
    for name in keep:
        if name not in names:
            message = f"keep: there is no column {name!r}{did_you_mean(name, names)}"
            raise InputError("unknown_column", message)
    return list(dict.fromkeys(keep))


def names_beside(kept: Sequence[str], results: Collection[str]) -> list[str]:
    """Kept columns give way to the results' names, as when a scored file is scored again."""

    def free(name: str) -> str:
        name = f"kept_{name}"
        return free(name) if name in kept else name

    return [free(name) if name in results else name for name in kept]


def tidy_name(name: str, position: int) -> str:
    return name.strip() or f"column_{position}"


def require_distinct_names(names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError("duplicate_column", f"two columns are named {name!r}; rename one")
