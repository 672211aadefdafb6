"""Where blocks' arrays are kept between passes: in memory, or in scratch files."""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from woodlot.base.arrays import Array, aligned_empty

_WORTH_COMPRESSING = 0.6
"""Bins of equal size look like noise, and then unpacking costs more than the reading it saves."""
_CODEC = "lz4_raw"


class MemoryStore:
    def __init__(self) -> None:
        self._arrays: dict[tuple[int, str], Array] = {}

    def blank(self, block: int, name: str, shape: tuple[int, ...], dtype: Any) -> Array:
        """An array to fill and then `put`."""
        kept = self._arrays.get((block, name))
        return kept if kept is not None and kept.shape == shape else aligned_empty(shape, dtype)

    def put(self, block: int, name: str, array: Array, *, compress: bool = False) -> None:
        self._arrays[block, name] = array

    def get(self, block: int, name: str) -> Array:
        return self._arrays[block, name]

    def read_ahead(self, block: int, names: Iterable[str]) -> None:
        """Say what will be asked for soon."""


class _Place(NamedTuple):
    offset: int
    n_bytes: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class DiskStore:
    """Blocks take the folders in turn. An array lasts until its thread next asks for that name.

    The files have no names, so nothing is left of them however the process ends. They are read and
    written rather than mapped, which keeps them out of the process's memory and makes a full disk
    an error and not a signal.
    """

    def __init__(self, folders: Sequence[Path]) -> None:
        self._files = [tempfile.TemporaryFile(dir=each, buffering=0) for each in folders]  # noqa: SIM115
        for file in self._files:
            weakref.finalize(self, file.close)
        self._ends, self._lock = [0] * len(folders), threading.Lock()
        self._places: dict[tuple[int, str], _Place] = {}
        self._buffers: dict[tuple[int, str], Array] = {}

    def blank(self, block: int, name: str, shape: tuple[int, ...], dtype: Any) -> Array:
        key, n_bytes = (threading.get_ident(), name), int(np.prod(shape)) * np.dtype(dtype).itemsize
        if key not in self._buffers or len(self._buffers[key]) < n_bytes:
            self._buffers[key] = aligned_empty((n_bytes + n_bytes // 16,), np.uint8)
        array: Array = self._buffers[key][:n_bytes].view(dtype)
        return array.reshape(shape)

    def put(self, block: int, name: str, array: Array, *, compress: bool = False) -> None:
        content, which = array.data.cast("B"), block % len(self._files)
        packed = pa.compress(content, _CODEC, asbytes=True) if compress else content
        if len(packed) < _WORTH_COMPRESSING * len(content):
            content = memoryview(packed)
        place = self._places.get((block, name))
        if place is None or place.n_bytes != len(content):
            with self._lock:
                place = _Place(self._ends[which], len(content), array.shape, array.dtype)
                self._ends[which] += len(content)
            self._places[block, name] = place
        written = 0
        while written < len(content):
            written += os.pwrite(self._file_of(block), content[written:], place.offset + written)

    def get(self, block: int, name: str) -> Array:
        place = self._places[block, name]
        array = self.blank(block, name, place.shape, place.dtype)
        content = array.data.cast("B")
        n_read = os.preadv(self._file_of(block), [content[: place.n_bytes]], place.offset)
        if n_read < place.n_bytes:
            raise OSError("a scratch file is shorter than what was written to it")
        if place.n_bytes < len(content):
            unpacked = pa.decompress(content[: place.n_bytes], len(content), _CODEC)
            content[:] = memoryview(unpacked).cast("B")
        return array

    def read_ahead(self, block: int, names: Iterable[str]) -> None:
        """The system reads ahead while the threads work. macOS has no such call."""
        for name in names if hasattr(os, "posix_fadvise") else ():
            offset, n_bytes, *_ = self._places[block, name]
            os.posix_fadvise(self._file_of(block), offset, n_bytes, os.POSIX_FADV_WILLNEED)

    def _file_of(self, block: int) -> int:
        return self._files[block % len(self._files)].fileno()
