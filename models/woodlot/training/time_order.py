"""Ranks rows in time, by a column of dates, periods or numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.arrays import Integers
from woodlot.base.errors import InputError
from woodlot.schema import Table
from woodlot.schema.cells import is_text

_PERIOD = r"^(19|20)\d\d([-/](0[1-9]|1[0-2])|[- ]?(Q[1-4]|[MW]\d\d))$"


def holds_periods(cells: pa.ChunkedArray) -> bool:
    """Whether these are words such as 2024-03, 2024Q1 or 2024-W09, which sort in time order."""
    if not is_text(cells) or cells.null_count == len(cells):
        return False
    return all(
        pc.all(pc.match_substring_regex(part, _PERIOD)).as_py() is not False
        for part in (cells[:100], cells)
    )


def rank_in_time(cells: pa.ChunkedArray) -> Integers:
    """Equal times share a rank. Empty cells join the earliest, so they are never held out."""
    ranks = pc.rank(cells, tiebreaker="dense").cast(pa.int64()).to_numpy()
    return np.where(cells.is_null().to_numpy(), 1, ranks)


def read_times(table: Table, name: str, positions: Integers, *, allow_missing: bool) -> Integers:
    column_type, values = table.column(name).type, table.data[name].take(positions)
    if column_type not in ("datetime", "time", "number") and not holds_periods(values):
        raise InputError(
            "invalid_validation",
            f"time column {name!r} must hold dates or numbers, but its type is {column_type}; "
            "set its type in `types`, or name another column",
        )
    if values.null_count and not allow_missing:
        row = positions[pc.index(values.is_null(), True).as_py()] + 1
        raise InputError(
            "invalid_validation",
            f"time column {name!r} is empty in data row {row}, which so has no place in time; "
            "set 'validation.allow_missing' to only train on such rows",
        )
    return rank_in_time(values)
