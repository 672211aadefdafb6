"""Cuts a period's rows into windows of time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from woodlot.base.errors import InputError
from woodlot_service.monitors.joined import Run, Selection
from woodlot_service.monitors.log import END_OF_TIME
from woodlot_service.monitors.periods import MAX_WINDOWS, round_window, window_starts


class WindowRows(NamedTuple):
    start: int
    end: int
    model_id: str
    rows: Selection


def cut_into_windows(rows: Selection, length: int | None) -> list[WindowRows]:
    """The windows that have rows, by their first rows. Each model gets its own."""
    if not rows.n_rows:
        return []
    length = length or round_window(rows.first_time, rows.last_time)
    parts = defaultdict[tuple[int, str], list[Run]](list)
    for start, part in _cut_runs(rows.runs, length):
        parts[start, part.model_id].append(part)
        if len(parts) > MAX_WINDOWS:
            message = f"'window' gives more than {MAX_WINDOWS} windows with rows"
            raise InputError("invalid_field", f"{message}; lengthen it, or set 'from' and 'to'")
    windows = [
        WindowRows(start, start + length, model_id, Selection(runs))
        for (start, model_id), runs in parts.items()
    ]
    return sorted(windows, key=lambda window: window.rows.first_time)


def _cut_runs(runs: Sequence[Run], length: int) -> Iterator[tuple[int, Run]]:
    for run in runs:
        rest = run
        while rest.rows:
            first = int(rest.times[0])
            start = window_starts(first, first, length).start
            yield start, rest.between(start, min(start + length, END_OF_TIME))
            rest = rest.between(min(start + length, END_OF_TIME))
