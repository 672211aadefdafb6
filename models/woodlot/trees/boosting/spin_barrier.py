"""A spin barrier with work stealing, by which a leader thread hands out steps inside a kernel.

Waking a sleeping thread takes up to 0.2 ms, which is longer than most steps of a tree. So the other
threads spin on an array of counters, in which the leader posts numbered steps. A step has one part
per thread, but any thread may claim any part. The leader therefore never waits for a thread that
has started late or has no processor.
"""

import numpy as np

from woodlot.base.arrays import Integers
from woodlot.runtime.jit import inline, kernel
from woodlot.trees.simd import atomic_load, atomic_max, yield_processor

CLOSED = 2**62
"""The step number that tells the threads to leave."""

# Row 0 of the counters holds the latest step's number. Each part then has a row with the latest
# steps in which it was claimed and done. Rows are 128 bytes long, to avoid false sharing.
_ROW_LENGTH = 16
_POSTED, _CLAIMED, _DONE = 0, _ROW_LENGTH, _ROW_LENGTH + 1


def new_counters(n_parts: int) -> Integers:
    return np.zeros((1 + n_parts, _ROW_LENGTH), np.int64)


@inline
def post_step(counters: Integers) -> int:
    """Start the next step, and return its number."""
    step_number = int(atomic_load(counters, _POSTED)) + 1
    atomic_max(counters, _POSTED, step_number)
    return step_number


@kernel
def close(counters: Integers) -> None:
    atomic_max(counters, _POSTED, CLOSED)


@inline
def wait_for_step(counters: Integers, last_seen: int) -> int:
    """Spin until a step after `last_seen` is posted, and return its number or `CLOSED`."""
    while atomic_load(counters, _POSTED) == last_seen:
        yield_processor()
    return int(atomic_load(counters, _POSTED))


@inline
def claim(counters: Integers, step_number: int, part: int) -> bool:
    """Try to take a part of a step. Exactly one thread succeeds."""
    index = _CLAIMED + part * _ROW_LENGTH
    is_free = atomic_load(counters, index) < step_number
    return bool(is_free and atomic_max(counters, index, step_number) < step_number)


@inline
def mark_done(counters: Integers, step_number: int, part: int) -> None:
    atomic_max(counters, _DONE + part * _ROW_LENGTH, step_number)


@inline
def wait_until_done(counters: Integers, step_number: int) -> None:
    """Spin until every part of a step is done."""
    for part in range(len(counters) - 1):
        while atomic_load(counters, _DONE + part * _ROW_LENGTH) < step_number:
            yield_processor()
