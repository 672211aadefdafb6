"""The keys by which outcomes are joined to predictions, as text and as 64-bit hashes.

Keys match by their text, so 7 and "7" are one key and "007" is another. Stored logs hold these
hashes, so the function must never change.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.arrays import Array, Integers
from woodlot.runtime.threads import spans
from woodlot.schema.cells import cell_texts, text_bytes

NO_KEY = 0
"""The hash of a missing or empty key. No other key has it."""

_ROWS_PER_BLOCK = 4096
_DATE = r"(\d{4}-\d\d-\d\d)"
_RESPELLINGS = [
    (".0", r"^(0|-?[1-9]\d*)\.0$", r"\1"),
    (":", rf"^{_DATE} (\d\d:\d\d)", r"\1T\2"),
    (":", rf"^{_DATE}T(\d\d:\d\d)$", r"\1T\2:00"),
    (":", rf"^{_DATE}T00:00:00$", r"\1"),
]
"""One table gives 7 or 7.0, and a date with or without a time, depending on the file's format.

Each entry has a substring that is quick to look for, a pattern and its replacement.
"""


def key_texts(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """The text of a key column's raw cells, with null where there is no key."""
    texts = cell_texts(cells)
    return pc.if_else(pc.equal(texts, ""), pa.scalar(None, pa.string()), texts)


def hash_keys(cells: pa.ChunkedArray) -> Integers:
    """Each key's hash, from raw cells or from their `key_texts`. The bits are well mixed."""
    texts = cell_texts(cells).fill_null("")
    for marker, pattern, replacement in _RESPELLINGS:
        if pc.any(pc.match_substring(texts, marker)).as_py():
            texts = pc.replace_substring_regex(texts, pattern, replacement)
    blocks = [chunk[rows] for chunk in texts.chunks for rows in spans(len(chunk), _ROWS_PER_BLOCK)]
    return np.concatenate([np.empty(0, np.int64), *map(_hash_texts, blocks)])


def _hash_texts(texts: pa.Array) -> Integers:
    """Tabulation hashing: the sum of a pseudo-random number for each byte and its position."""
    utf8, offsets = text_bytes(texts)
    lengths = np.diff(offsets)
    positions = np.arange(1, len(utf8) + 1) - np.repeat(offsets[:-1], lengths)
    sums = np.zeros(len(utf8) + 1, np.uint64)
    np.cumsum(_mix((positions << 8 | utf8.view(np.uint8)).view(np.uint64)), out=sums[1:])
    hashes = np.diff(sums[offsets]).view(np.int64)
    return np.where((hashes == NO_KEY) & (lengths > 0), 1, hashes)


def _mix(words: Array) -> Array:
    """SplitMix64's output for each counter."""
    words = words * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(multiplier)
    words ^= words >> np.uint64(31)
    return words
