"""Decodes the part of Universal Binary JSON (draft 12) that XGBoost writes.

The decoders on PyPI allocate whatever count a file claims, and build a Python object per number.
"""

import struct
from typing import Any

import numpy as np

from woodlot.model.importing.nodes import expect

_NUMBERS = {b"i": ">b", b"U": ">B", b"I": ">h", b"l": ">i", b"L": ">q", b"d": ">f", b"D": ">d"}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}
_MAX_NESTING = 32


def decode(data: bytes) -> Any:
    """Typed arrays become NumPy arrays. Raises a `ValueError` for invalid data."""
    return _Decoder(data).value(0)


class _Decoder:
    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, 0

    def value(self, depth: int) -> Any:
        marker = self._take(1)
        if marker in _NUMBERS:
            return self._number(marker)
        if marker in _CONSTANTS:
            return _CONSTANTS[marker]
        if marker in (b"S", b"C"):
            return self._take(self._count() if marker == b"S" else 1).decode()
        expect(marker in (b"[", b"{"), f"byte {self._position:,} is not valid UBJSON")
        expect(depth < _MAX_NESTING, "it is nested too deeply")
        return self._array(depth + 1) if marker == b"[" else self._object(depth + 1)

    def _array(self, depth: int) -> Any:
        if self._skip(b"$"):
            marker = self._take(1)
            expect(marker in _NUMBERS and self._skip(b"#"), "an array has an invalid type")
            dtype = np.dtype(_NUMBERS[marker])
            return np.frombuffer(self._take(self._count() * dtype.itemsize), dtype)
        if self._skip(b"#"):
            return [self.value(depth) for _ in range(self._count())]
        items = []
        while not self._skip(b"]"):
            items.append(self.value(depth))
        return items

    def _object(self, depth: int) -> dict[str, Any]:
        fields = {}
        while not self._skip(b"}"):
            key = self._take(self._count()).decode()
            fields[key] = self.value(depth)
        return fields

    def _count(self) -> int:
        marker = self._take(1)
        count = self._number(marker) if marker in _NUMBERS else None
        expect(isinstance(count, int) and count >= 0, "a length is invalid")
        return int(count or 0)

    def _number(self, marker: bytes) -> Any:
        layout = _NUMBERS[marker]
        return struct.unpack(layout, self._take(struct.calcsize(layout)))[0]

    def _skip(self, marker: bytes) -> bool:
        is_next = self._data.startswith(marker, self._position)
        self._position += is_next
        return is_next

    def _take(self, n_bytes: int) -> bytes:
        start, self._position = self._position, self._position + n_bytes
        expect(self._position <= len(self._data), "it is cut short")
        return self._data[start : self._position]
