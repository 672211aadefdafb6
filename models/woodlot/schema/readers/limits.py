"""How much a file may hold. The service sets these, and the library has none."""

import sys
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from woodlot.errors import InputError
from woodlot.schema.cells import MIXED, is_text, quote

_MEGABYTE = 2**20


class LimitError(InputError):
    """A file is past a limit. `limit` is the name of that field of `Limits`."""

    def __init__(self, limit: str, message: str) -> None:
        super().__init__("too_large", message)
        self.limit, self.args = limit, (limit, message)


@dataclass(frozen=True)
class Limits:
    max_unpacked_mb: int = sys.maxsize
    max_rows: int = sys.maxsize
    max_columns: int = sys.maxsize
    max_cell_bytes: int = sys.maxsize
    max_json_depth: int = sys.maxsize

    def check_size(self, n_bytes: int, what: str = "the file") -> None:
        if n_bytes > self.max_unpacked_mb * _MEGABYTE:
            raise LimitError(
                "max_unpacked_mb",
                f"{what} unpacks to more than the limit of {self.max_unpacked_mb:,} MB; "
                "send fewer rows or columns",
            )

    def check_rows(self, count: int) -> None:
        if count > self.max_rows:
            raise LimitError(
                "max_rows",
                f"the table has more than the limit of {self.max_rows:,} rows; send fewer",
            )

    def check_columns(self, count: int, what: str = "the table") -> None:
        if count > self.max_columns:
            raise LimitError(
                "max_columns",
                f"{what} has more than the limit of {self.max_columns:,} columns; send fewer",
            )

    def check_cell(self, n_bytes: int, place: str) -> None:
        if n_bytes > self.max_cell_bytes:
            raise LimitError(
                "max_cell_bytes",
                f"{place} holds a cell of {n_bytes:,} bytes, past the limit of "
                f"{self.max_cell_bytes:,}; shorten it",
            )

    def check_depth(self, depth: int) -> None:
        if depth > self.max_json_depth:
            raise LimitError(
                "max_json_depth",
                f"the JSON is nested deeper than the limit of {self.max_json_depth} levels; "
                "flatten it",
            )

    def check_part(self, table: pa.Table, first_row: int) -> None:
        self.check_rows(first_row + table.num_rows)
        self.check_columns(table.num_columns)
        for name, cells in zip(table.column_names, table.columns, strict=True):
            self.check_cell(len(name.encode()), "the header")
            if cells.nbytes > self.max_cell_bytes and (is_text(cells) or cells.type == MIXED):
                lengths = pc.binary_length(cells if is_text(cells) else cells.cast(pa.string()))
                if (longest := pc.max(lengths).as_py() or 0) > self.max_cell_bytes:
                    row = first_row + pc.index(lengths, longest).as_py() + 1
                    self.check_cell(longest, f"row {row}, column {quote(name)}")


NO_LIMITS = Limits()
