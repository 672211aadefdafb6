"""Finds and removes keys inside free text, such as the number in "Ticket 1042: no power".

A key's digits would tell a model where a row is in its file, and so the target of a sorted file.
"""

import re
from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

import pyarrow as pa

Place: TypeAlias = Literal[0, -1, 1, 2, "longest"]
"""Which of a text's codes is meant. -1 is the last."""
MAX_COUNTERS = 3

_PART = r"(?<![A-Za-z])[A-Za-z]*+\d[A-Za-z\d]*+"
_CODE = re.compile(rf"{_PART}(?:(?:[-,.:/]| (?=\d\d?:\d)){_PART})*+")
"""A whole number, code or timestamp, such as 1,042 or a3f0 or 2024-01-05 07:30."""
_MIN_DISTINCT = 0.99
_ENOUGH_KEYS = 100
"""Codes that recur in the table, such as error numbers, would repeat among this many."""


def find_counter(texts: Sequence[str]) -> list[Place] | None:
    """The places of the codes that never repeat. Each is found after hiding those before it."""
    places: list[Place] = []
    while len(places) < MAX_COUNTERS and (place := _place_of_key(texts)) is not None:
        places.append(place)
        texts = [_hide(text, place) for text in texts]
    return places or None


def without_counter(text: str | None, places: Sequence[Place] | None) -> str | None:
    if text is None:
        return None
    for place in places or ():
        text = _hide(text, place)
    return text


def without_counters(texts: pa.ChunkedArray, places: Sequence[Place] | None) -> pa.ChunkedArray:
    if not places:
        return texts
    chunks = [[without_counter(text, places) for text in part.to_pylist()] for part in texts.chunks]
    return pa.chunked_array(chunks, texts.type)


def _place_of_key(texts: Sequence[str]) -> Place | None:
    """Of the places whose codes all differ, the one that most texts have."""
    codes = [list(_CODE.finditer(text)) for text in texts]
    counts: dict[Place, int] = {}
    for place in get_args(Place):
        keys = [code[0] for each in codes if (code := _code_at(each, place))]
        if len(set(keys)) >= max(_MIN_DISTINCT * len(keys), min(_ENOUGH_KEYS, len(texts) / 2)):
            counts[place] = len(keys)
    return max(counts, key=counts.__getitem__, default=None)


def _code_at(codes: Sequence[re.Match[str]], place: Place) -> re.Match[str] | None:
    if place == "longest":
        return max(codes, key=lambda code: len(code[0]), default=None)
    return codes[place] if len(codes) > max(place, 0) else None


def _hide(text: str, place: Place) -> str:
    code = _code_at(list(_CODE.finditer(text)), place)
    return f"{text[: code.start()]}#{text[code.end() :]}" if code else text
