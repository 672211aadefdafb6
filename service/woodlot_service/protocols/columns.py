"""Both protocols can send a table column by column."""

from typing import Any

from woodlot.errors import InputError
from woodlot_service.predictions.encoding import Rows


def rows_of(columns: dict[str, list[Any]]) -> Rows:
    first = next(iter(columns), "")
    for name, cells in columns.items():
        if len(cells) != len(columns[first]):
            raise InputError(
                "invalid_field",
                f"{name!r:.100} has {len(cells)} values and {first!r:.100} has "
                f"{len(columns[first])}; give each one a row",
            )
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
