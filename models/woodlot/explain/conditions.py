"""A split in the user's own terms: categories by name, and dates and times as such."""

import json
import math
from typing import Any, NamedTuple

from woodlot.schema.encoders import Feature

_BRIEF_LENGTH = 26
_MOST_NAMED = 10


class Question(NamedTuple):
    """What a split asks. The left side takes values up to `threshold`, or its `categories`."""

    feature: Feature
    threshold: float | str | None
    categories: list[Any] | None
    missing_goes_left: bool

    @classmethod
    def of(cls, feature: Feature, node: Any, listed: list[int]) -> "Question":
        threshold, gaps_left = float(node["threshold"]), bool(node["missing_goes_left"])
        if node["is_categorical"]:
            names = [feature.column.categories[code] for code in listed]
            return cls(feature, None, names, gaps_left)
        if feature.kind == "boolean":
            truths = [truth for truth in (False, True) if truth <= threshold]
            return cls(feature, None, truths, gaps_left)
        if threshold == -math.inf:  # No value goes left, so only gaps do.
            return cls(feature, None, [], gaps_left)
        return cls(feature, feature.format_threshold(threshold), None, gaps_left)

    def answer(self, *, left: bool, brief: bool = False) -> str:
        """What holds for the rows on one side, to follow the feature's name.

        Categories that there is no room for are counted. A brief answer has less room, and rounds
        its number.
        """
        takes_gaps = left == self.missing_goes_left and self.feature.column.has_gaps
        ending = ", or empty" if takes_gaps else ""
        if self.categories is None:
            limit = self.threshold
            limit = rounded(limit, 6 if brief else 15) if isinstance(limit, float) else limit
            return f"{'≤' if left else '>'} {limit}{ending}"
        if not self.categories:
            return "is empty" if left else "is not empty"
        named, is_negated = self._named(self.categories, left)
        if not named:
            return "is not empty" if is_negated else "is empty"
        if brief:
            start = "not " if is_negated else ""
            return start + _first_few(named, _BRIEF_LENGTH - len(start + ending)) + ending
        verbs = ("is not", "is none of") if is_negated else ("is", "is one of")
        quoted = ", ".join(json.dumps(each, ensure_ascii=False) for each in named[:_MOST_NAMED])
        more = f" and {len(named) - _MOST_NAMED:,} more" if named[_MOST_NAMED:] else ""
        return f"{verbs[len(named) > 1]} {printable(quoted)}{more}{ending}"

    def _named(self, listed: list[Any], left: bool) -> tuple[list[Any], bool]:
        """The side's own categories, or where they are clearly more the other side's, negated."""
        feature, taken = self.feature, set(listed)
        known: list[Any] = [False, True] if feature.kind == "boolean" else feature.column.categories
        rest = [each for each in known if each not in taken]
        own, other = (listed, rest) if left else (rest, listed)
        return (other, True) if len(own) > len(other) + 1 else (own, False)


def rounded(number: float, digits: int) -> str:
    """So many significant digits, but never fewer than stand before the point."""
    return f"{number + 0.0:.{max(digits, min(len(f'{abs(number):.0f}'), 15))}g}"


def printable(text: object) -> str:
    """With line ends and control characters spelt out, so that it stays on its line."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))


def _first_few(categories: list[Any], room: int) -> str:
    names = [printable(each) if isinstance(each, str) else json.dumps(each) for each in categories]
    for count in range(min(len(names), room), 0, -1):
        text = ", ".join(names[:count]) + (f" +{len(names) - count}" if names[count:] else "")
        if len(text) <= room:
            break
    return text
