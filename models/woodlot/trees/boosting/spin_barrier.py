"""Lets a leading thread hand out steps of work from inside a kernel.

Waking a sleeping thread takes up to a fifth of a millisecond, which is longer than most steps of
a tree. So helpers stay awake, and watch an array of counters in which the leader posts numbered
steps. A step has a share for each thread, but any thread may claim any share: the leader never
waits for a helper that is late or has no processor.
"""

import numpy as np

from woodlot.base.arrays import Integers
from woodlot.runtime.jit import inline, kernel
from woodlot.trees.simd import atomic_load, atomic_max, yield_processor

CLOSED = 2**62

# A line for the step's number, then one for each share. They are too long to share a cache line.
_LINE = 16
_POSTED, _CLAIMED, _DONE = 0, _LINE, _LINE + 1


def new_counters(n_shares: int) -> Integers:
    return np.zeros((1 + n_shares, _LINE), np.int64)


@inline
def post(counters: Integers) -> int:
    """Open the next step, and return its number."""
    number = int(atomic_load(counters, _POSTED)) + 1
    atomic_max(counters, _POSTED, number)
    return number


@kernel
def close(counters: Integers) -> None:
    atomic_max(counters, _POSTED, CLOSED)


@inline
def await_post(counters: Integers, seen: int) -> int:
    """The number of the newest step, once there is one after `seen`; or CLOSED."""
    while atomic_load(counters, _POSTED) == seen:
        yield_processor()
    return int(atomic_load(counters, _POSTED))


@inline
def claim(counters: Integers, number: int, share: int) -> bool:
    """Whether this thread is the first to ask for a share of a step."""
    place = _CLAIMED + share * _LINE
    return bool(
        atomic_load(counters, place) < number and atomic_max(counters, place, number) < number
    )


@inline
def mark_done(counters: Integers, number: int, share: int) -> None:
    atomic_max(counters, _DONE + share * _LINE, number)


@inline
def await_done(counters: Integers, number: int) -> None:
    for share in range(len(counters) - 1):
        while atomic_load(counters, _DONE + share * _LINE) < number:
            yield_processor()
