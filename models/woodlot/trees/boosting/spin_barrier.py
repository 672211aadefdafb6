"""A spin barrier with work stealing, by which threads share the steps of a kernel.

Waking a sleeping thread takes up to 0.2 ms, which is longer than most steps of a tree. So threads
spin on an array of counters, in which numbered steps are posted. A step has one part per thread.

No thread has a fixed role: any may claim any part, and any may prepare and post the next step. So
a waiting thread holds nothing, and can yield its processor to a busy process without stalling the
others. A fixed leader that did so made two threads 1.5 times as slow as one.
"""

import numpy as np

from woodlot.base.arrays import Integers
from woodlot.runtime.jit import inline
from woodlot.trees.simd import atomic_load, atomic_max, yield_processor

CLOSED = 2**62
"""The step number that tells the threads to leave."""

# Row 0 of the counters holds the latest steps that were posted and that a thread began to prepare.
# Each part then has a row with the latest steps in which it was claimed and done. Rows are 128
# bytes long, to avoid false sharing. Step 0 is posted and done from the start.
_ROW_LENGTH = 16
_POSTED, _PREPARED, _CLAIMED, _DONE = 0, 1, _ROW_LENGTH, _ROW_LENGTH + 1


def new_counters(n_parts: int) -> Integers:
    return np.zeros((1 + n_parts, _ROW_LENGTH), np.int64)


@inline
def claim_next_step(counters: Integers, finished: int) -> bool:
    """Try to take the work of preparing the step after `finished`. Exactly one thread succeeds."""
    return _is_first_to_raise(counters, _PREPARED, finished + 1)


@inline
def post_step(counters: Integers, step_number: int) -> None:
    atomic_max(counters, _POSTED, step_number)


@inline
def wait_for_step(counters: Integers, last_seen: int) -> int:
    """Spin until a step after `last_seen` is posted, and return its number or `CLOSED`."""
    while atomic_load(counters, _POSTED) == last_seen:
        yield_processor()
    return int(atomic_load(counters, _POSTED))


@inline
def claim(counters: Integers, step_number: int, part: int) -> bool:
    """Try to take a part of a step. Exactly one thread succeeds."""
    return _is_first_to_raise(counters, _CLAIMED + part * _ROW_LENGTH, step_number)


@inline
def _is_first_to_raise(counters: Integers, index: int, value: int) -> bool:
    is_free = atomic_load(counters, index) < value
    return bool(is_free and atomic_max(counters, index, value) < value)


@inline
def take_ticket(tickets: Integers) -> int:
    """Count `tickets[0]` up, and return its old value. No two threads get the same one."""
    ticket = int(atomic_load(tickets, 0))
    while not _is_first_to_raise(tickets, 0, ticket + 1):
        ticket += 1
    return ticket


@inline
def mark_done(counters: Integers, step_number: int, part: int) -> None:
    atomic_max(counters, _DONE + part * _ROW_LENGTH, step_number)


@inline
def wait_until_done(counters: Integers, step_number: int) -> None:
    """Spin until every part of a step is done."""
    for part in range(len(counters) - 1):
        while atomic_load(counters, _DONE + part * _ROW_LENGTH) < step_number:
            yield_processor()
