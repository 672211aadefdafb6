"""Both protocols can send a table without naming the columns in each row."""

from collections.abc import Iterator, Sequence
from typing import Any

from woodlot.base.errors import InputError
from woodlot.runtime.threads import spans
from woodlot_service.predictions.encoding import RowParts, Rows

_CELLS_PER_PART = 100_000


def rows_of_columns(columns: dict[str, list[Any]]) -> RowParts:
    first = next(iter(columns), "")
    for name, cells in columns.items():
        if len(cells) != len(columns[first]):
            raise InputError(
                "invalid_field",
                f"{name!r:.100} has {len(cells)} values and {first!r:.100} has "
                f"{len(columns[first])}; give each one a row",
            )
    wanted = _part_spans(len(columns[first]), len(columns))

    def parts() -> Iterator[Rows]:
        for span in wanted:
            rows = zip(*(cells[span] for cells in columns.values()), strict=True)
            yield [dict(zip(columns, row, strict=True)) for row in rows]

    return parts


def rows_of_lists(names: Sequence[str], lists: list[list[Any]]) -> RowParts:
    for number, cells in enumerate(lists, 1):
        if len(cells) != len(names):
            message = f"row {number} has {len(cells)} values for {len(names)} columns"
            raise InputError("invalid_rows", message)
    wanted = _part_spans(len(lists), len(names))
    return lambda: ([dict(zip(names, row, strict=True)) for row in lists[span]] for span in wanted)


def _part_spans(n_rows: int, n_columns: int) -> list[slice]:
    if n_rows == 0:
        raise InputError("invalid_field", "there are no rows; send at least 1")
    return spans(n_rows, max(8, _CELLS_PER_PART // max(1, n_columns)))
