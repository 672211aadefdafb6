"""Keeps the blocks' arrays between passes, by block number and name: in memory or on disk."""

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

# Quantile bins hardly compress. Above this ratio, decompression costs more than it saves in reads.
_MAX_COMPRESSION_RATIO = 0.6
_CODEC = "lz4_raw"


class MemoryStore:
    """The same interface as `DiskStore`, for blocks that fit in memory."""

    def __init__(self) -> None:
        self._arrays: dict[tuple[int, str], Array] = {}

    def empty(self, block: int, name: str, shape: tuple[int, ...], dtype: Any) -> Array:
        """An uninitialised array to fill and then `put`."""
        array = self._arrays.get((block, name))
        return array if array is not None and array.shape == shape else aligned_empty(shape, dtype)

    def put(self, block: int, name: str, array: Array, *, compress: bool = False) -> None:
        self._arrays[block, name] = array

    def get(self, block: int, name: str) -> Array:
        return self._arrays[block, name]

    def read_ahead(self, block: int, names: Iterable[str]) -> None:
        """Announce that these arrays will be read soon."""


class _FileRange(NamedTuple):
    """Where an array is stored. It is compressed if `n_bytes` is less than its size."""

    offset: int
    n_bytes: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class DiskStore:
    """One scratch file in each folder, with the blocks spread over them round-robin.

    A returned array is a reused buffer, valid until the same thread asks for that name again.

    The files are unlinked, so they vanish however the process ends. They are not memory-mapped:
    that would count towards the process's memory, and turn a full disk into SIGBUS.
    """

    def __init__(self, folders: Sequence[Path]) -> None:
        self._files = [tempfile.TemporaryFile(dir=path, buffering=0) for path in folders]  # noqa: SIM115
        for file in self._files:
            weakref.finalize(self, file.close)
        self._file_sizes, self._lock = [0] * len(folders), threading.Lock()
        self._ranges: dict[tuple[int, str], _FileRange] = {}
        self._buffers: dict[tuple[int, str], Array] = {}

    def empty(self, block: int, name: str, shape: tuple[int, ...], dtype: Any) -> Array:
        key, n_bytes = (threading.get_ident(), name), int(np.prod(shape)) * np.dtype(dtype).itemsize
        if key not in self._buffers or len(self._buffers[key]) < n_bytes:
            self._buffers[key] = aligned_empty((n_bytes + n_bytes // 16,), np.uint8)
        array: Array = self._buffers[key][:n_bytes].view(dtype)
        return array.reshape(shape)

    def put(self, block: int, name: str, array: Array, *, compress: bool = False) -> None:
        content, file_index = array.data.cast("B"), block % len(self._files)
        compressed = pa.compress(content, _CODEC, asbytes=True) if compress else content
        if len(compressed) < _MAX_COMPRESSION_RATIO * len(content):
            content = memoryview(compressed)
        stored = self._ranges.get((block, name))
        if stored is None or stored.n_bytes != len(content):
            with self._lock:
                offset = self._file_sizes[file_index]
                self._file_sizes[file_index] += len(content)
            stored = _FileRange(offset, len(content), array.shape, array.dtype)
            self._ranges[block, name] = stored
        written = 0
        while written < len(content):
            written += os.pwrite(self._file_of(block), content[written:], stored.offset + written)

    def get(self, block: int, name: str) -> Array:
        stored = self._ranges[block, name]
        array = self.empty(block, name, stored.shape, stored.dtype)
        content = array.data.cast("B")
        n_read = os.preadv(self._file_of(block), [content[: stored.n_bytes]], stored.offset)
        if n_read < stored.n_bytes:
            raise OSError("a scratch file is shorter than what was written to it")
        if stored.n_bytes < len(content):
            decompressed = pa.decompress(content[: stored.n_bytes], len(content), _CODEC)
            content[:] = memoryview(decompressed).cast("B")
        return array

    def read_ahead(self, block: int, names: Iterable[str]) -> None:
        """Have the operating system read these while the threads work. macOS has no such call."""
        for name in names if hasattr(os, "posix_fadvise") else ():
            offset, n_bytes, *_ = self._ranges[block, name]
            os.posix_fadvise(self._file_of(block), offset, n_bytes, os.POSIX_FADV_WILLNEED)

    def _file_of(self, block: int) -> int:
        return self._files[block % len(self._files)].fileno()
