"""Finds how a text spells a word that was normalised for hashing."""

import unicodedata
from collections.abc import Sequence
from itertools import filterfalse

from woodlot.text.ngrams import MAX_CHARACTERS, is_ignored, is_unspaced, normalised

_MAX_DECOMPOSITION = 4
"""A character that is read may have been written as this many."""
_HANGUL_ENDINGS = range(0x1160, 0x1200)


def as_written(words: Sequence[str], text: str) -> list[str]:
    """Each normalised word as it first appears in `text`, such as "Straße" for "strasse"."""
    text = text.strip()[: _MAX_DECOMPOSITION * MAX_CHARACTERS]
    starts: Sequence[int]
    stops: Sequence[int]
    if text.isascii():
        folded, starts, stops = text.lower(), range(len(text)), range(1, len(text) + 1)
    else:
        folded, starts, stops = _folded(text)
    found = [(word, _find(word, folded)) for word in words]
    return [word if at < 0 else text[starts[at] : stops[at + len(word) - 1]] for word, at in found]


def _folded(text: str) -> tuple[str, list[int], list[int]]:
    """The normalised text, and for each of its characters the span of `text` that it came from."""
    attached = set(filter(_is_attached, set(text)))
    bounds = [at for at, character in enumerate(text) if not at or character not in attached]
    spans = list(zip(bounds, [*bounds[1:], len(text)], strict=True))
    clusters = [text[start:stop] for start, stop in spans]
    folded = {each: "".join(filterfalse(is_ignored, normalised(each))) for each in set(clusters)}
    sources = [span for span, each in zip(spans, clusters, strict=True) for _ in folded[each]]
    whole = "".join(folded[each] for each in clusters)
    return whole, [start for start, _ in sources], [stop for _, stop in sources]


def _is_attached(character: str) -> bool:
    """Whether normalising may join a character to the one before it."""
    first = unicodedata.normalize("NFKC", character)[0]
    return unicodedata.category(first).startswith("M") or ord(first) in _HANGUL_ENDINGS


def _find(word: str, text: str) -> int:
    """The first position of `word` that is not inside a longer word, or else any, or else -1."""
    first = at = text.find(word)
    while at >= 0:
        if not _is_inside_word(text, at) and not _is_inside_word(text, at + len(word)):
            return at
        at = text.find(word, at + 1)
    return first


def _is_inside_word(text: str, at: int) -> bool:
    sides = text[at - 1 : at + 1] if 0 < at < len(text) else " "
    return all(unicodedata.category(each)[0] in "LMN" and not is_unspaced(each) for each in sides)
