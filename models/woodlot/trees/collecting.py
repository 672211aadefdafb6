"""Joins trees as threads finish them, so that a forest is never in memory twice."""

import math
import mmap
import threading
from typing import Any

import numpy as np

from woodlot.base.arrays import Array
from woodlot.trees.format import NODE, Trees

_SPARE_ROOM = 1.5
_MOST_BYTES_AHEAD = 2**31  # The time limit may stop a forest that no system would find room for.


class TreeCollector:
    """Takes up to `n_trees` trees in any order. It keeps them by index, up to the first gap."""

    def __init__(self, n_trees: int) -> None:
        self._n_trees, self._lock = n_trees, threading.Lock()
        self._early: dict[int, Trees] = {}
        self._sizes: list[int] = []
        # NumPy copies records field by field; as plain bytes they are copied several times faster.
        self._node_bytes, self._values, self._categories = (
            _GrowingArray(),
            _GrowingArray(),
            _GrowingArray(),
        )

    def add(self, index: int, tree: Trees) -> None:
        with self._lock:
            self._early[index] = tree
            while following := self._early.pop(len(self._sizes), None):
                self._sizes.append(len(following.nodes))
                share_done = len(self._sizes) / self._n_trees
                self._node_bytes.extend(following.nodes.view(np.uint8), share_done)
                self._values.extend(following.values, share_done)
                self._categories.extend(following.categories, share_done)

    def trees(self) -> Trees:
        nodes = self._node_bytes.filled.view(NODE)
        sizes = np.array(self._sizes, np.int64)
        return Trees(sizes, nodes, self._values.filled, self._categories.filled)


class _GrowingArray:
    """An array with room for as much as is likely to come. Untouched room takes no memory."""

    def __init__(self) -> None:
        self._room: Array = np.empty(0)
        self.filled: Array = self._room

    def extend(self, part: Array, share_done: float) -> None:
        start, stop = len(self.filled), len(self.filled) + len(part)
        if start == 0 or stop > len(self._room):
            likely = int(stop / share_done * _SPARE_ROOM)
            length = min(likely, max(2 * stop, _MOST_BYTES_AHEAD * len(part) // (part.nbytes or 1)))
            self._room = _mapped((length, *part.shape[1:]), part.dtype)
            if start:
                self._room[:start] = self.filled
        self._room[start:stop] = part
        self.filled = self._room[:stop]


def _mapped(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """NumPy would ask for huge pages, which some virtual machines supply four times as slowly."""
    n_bytes = max(1, math.prod(shape) * dtype.itemsize)
    return np.ndarray(shape, dtype, mmap.mmap(-1, n_bytes, access=mmap.ACCESS_COPY))
