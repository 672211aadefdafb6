"""Finds and removes a key inside free text, such as the number in "Ticket 1042: no power".

Its digits would tell a model where a row is in its file, and so the target of a sorted file.
"""

import re
from collections.abc import Sequence

import pyarrow as pa

_NUMBER = re.compile(r"([0-9]+)")
_PLACES = (0, -1, 1, 2)
_MIN_PRESENT, _MIN_DISTINCT = 0.9, 0.99


def find_counter(texts: Sequence[str]) -> int | None:
    """Which of their numbers differs in all of these texts, if one does. -1 is the last."""
    numbers = [_NUMBER.findall(text) for text in texts]
    for place in _PLACES:
        keys = [each[place] for each in numbers if len(each) > max(place, 0)]
        if len(keys) >= _MIN_PRESENT * len(texts) and len(set(keys)) >= _MIN_DISTINCT * len(keys):
            return place
    return None


def without_counter(text: str | None, place: int | None) -> str | None:
    if text is None or place is None:
        return text
    parts = _NUMBER.split(text)
    if len(parts) // 2 > max(place, 0):
        parts[2 * place + 1 if place >= 0 else -2] = "#"
    return "".join(parts)


def without_counters(texts: pa.ChunkedArray, place: int | None) -> pa.ChunkedArray:
    if place is None:
        return texts
    chunks = [[without_counter(text, place) for text in each.to_pylist()] for each in texts.chunks]
    return pa.chunked_array(chunks, texts.type)
