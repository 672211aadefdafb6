"""A table before and after type inference, and the lookup of its columns by name."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, time
from typing import Any

import pyarrow as pa

from woodlot.base.arrays import Integers
from woodlot.base.errors import InputError, did_you_mean
from woodlot.base.warnings import WarningItem
from woodlot.schema.cells import python_cells, quote, quote_some
from woodlot.schema.columns import Column, Content
from woodlot.schema.counters import without_counters
from woodlot.schema.labels import merge_variants
from woodlot.schema.options import Reading, ReadOptions

FEATURE_ADVICE = "add it, with null or an empty cell where the value is unknown"
_DEFAULT_NAME = re.compile(r"(f|Column_)\d+")


@dataclass
class RawTable:
    """Unparsed cells: strings from CSV, and the source's own types from other formats.

    A long file is read as several of these, one per chunk.
    """

    cells: pa.Table
    reading: Reading
    warnings: list[WarningItem] = field(default_factory=list)
    options: ReadOptions = field(default_factory=ReadOptions)
    """The read options for this file, which also apply when a model parses the cells."""
    first_row_without: dict[str, int] = field(default_factory=dict)
    """For each key that some JSON rows lack, the first such row."""
    row_numbers: Integers | None = None
    """Each row's position under the header, from 1. None if no earlier line was dropped."""
    first_row: int = 0
    """The number of rows in earlier chunks."""
    top: pa.Table | None = None
    """In a later chunk, the file's first rows, which show its number and date formats."""
    orders: dict[str, list[str]] = field(default_factory=dict)
    """The order that the file has declared so far, for each ordinal column."""


@dataclass
class Table:
    """Typed values, with the rules by which each column was read."""

    data: pa.Table
    columns: list[Column]
    warnings: list[WarningItem] = field(default_factory=list)

    def column(self, name: str) -> Column:
        return self.select([name]).columns[0]

    def select(self, names: Sequence[str]) -> "Table":
        """These columns in this order, with the warnings that concern them or the whole table."""
        by_name = {column.name: column for column in self.columns}
        for name in names:
            if name not in by_name:
                raise unknown_column(name, by_name)
        concerned = {None, *names}
        return Table(
            self.data.select(list(names)),
            [by_name[name] for name in names],
            [warning for warning in self.warnings if warning.get("column") in concerned],
        )

    def with_contents(self, contents: Mapping[str, Content]) -> "Table":
        """The table with another `content` for some of its columns."""
        columns = [
            c.model_copy(update={"content": contents[c.name]}) if c.name in contents else c
            for c in self.columns
        ]
        return Table(self.data, columns, self.warnings)

    def with_case_merged(self) -> "Table":
        """The table with each category in its commonest spelling."""
        data = self.data
        for index, column in enumerate(self.columns):
            if column.case_variants:
                merged = merge_variants(data[column.name], column.case_variants)
                data = data.set_column(index, column.name, merged)
        return Table(data, self.columns, self.warnings)

    def as_learnt(self) -> "Table":
        """The strings as encoders read them: each in one spelling, and with no counter in text."""
        data, columns = self.with_case_merged().data, list(self.columns)
        for index, column in enumerate(self.columns):
            if column.counter is not None:
                texts = without_counters(data[column.name], column.counter)
                data = data.set_column(index, column.name, texts)
                columns[index] = column.model_copy(update={"counter": None})
        return Table(data, columns, self.warnings)

    def with_data(self, data: pa.Table) -> "Table":
        """The same columns and warnings, with other rows."""
        ordered = data.select(self.data.column_names).replace_schema_metadata()
        return Table(ordered, self.columns, self.warnings)

    def with_original_cells(self, cells: pa.Table) -> "Table":
        """The table with some columns replaced by `cells`, their text in the uploaded file."""
        names, original = self.data.column_names, set(cells.column_names)
        arrays = [(cells if name in original else self.data)[name] for name in names]
        columns = [
            Column(name=column.name, type="text") if column.name in original else column
            for column in self.columns
        ]
        return Table(pa.table(arrays, names), columns, self.warnings)


def match_names(wanted: Collection[str], present: Iterable[str]) -> dict[str, str]:
    """For each wanted name that is present, how it is spelled there.

    Letter case and padding may differ, where that leaves only one candidate. So may a space and an
    underscore, which LightGBM writes in its place.
    """
    offered = set(present)
    matches = {name: name for name in wanted if name in offered}
    if len(matches) == len(wanted):
        return matches
    candidates: dict[str, list[str]] = {}
    for name in offered - matches.keys():
        candidates.setdefault(_folded(name), []).append(name)
    for name in wanted:
        if name not in matches and len(candidates.get(_folded(name), ())) == 1:
            matches[name] = candidates.pop(_folded(name))[0]
    return matches


def unused_name(name: str, taken: Collection[str]) -> str:
    """A name like `name` that matches none of `taken`, so that columns cannot be confused."""
    while match_names([name], taken):
        name += "_"
    return name


def unknown_column(name: str, present: Collection[str]) -> InputError:
    hint = did_you_mean(name, present) or f"; the columns are {quote_some(list(present), 20)}"
    return InputError("unknown_column", f"no column {name!r}{hint}")


def missing_columns(
    absent: list[str], spare: Iterable[str], row: int | None = None, advice: str = FEATURE_ADVICE
) -> InputError:
    """The error for a table, or for one JSON row, that lacks columns which a model needs."""
    place = "the table" if row is None else f"row {row + 1}"
    others = f" (nor {quote_some(absent[1:], 10)})" if absent[1:] else ""
    unused = list(map(str, spare))
    remedy = _preprocessing_advice(absent, unused) or (
        advice + did_you_mean(absent[0], unused).replace("did you mean", "is it")
    )
    return InputError("missing_column", f"{place} has no column {absent[0]!r}{others}: {remedy}")


def _preprocessing_advice(absent: list[str], spare: list[str]) -> str:
    """Advice for a table that has the values in other columns, where empty ones would mislead."""
    if absent[0] in ("f0", "Column_0") and all(map(_DEFAULT_NAME.fullmatch, absent)):
        return (
            "XGBoost and LightGBM name an array's columns so; import the model again with their "
            "real names in `columns`, or rename yours"
        )
    offered = set(spare)
    sources = [prefix for name in absent if (prefix := name.rpartition("_")[0]) in offered]
    if len(sources) > len(set(sources)):
        return (
            f"the model seems to take columns that were made from {sources[0]!r}, as by one-hot "
            "encoding; prepare the rows as for its training"
        )
    return ""


def kept_columns(keep: Sequence[str] | None, present: Iterable[str]) -> list[str]:
    """The columns that a request's `keep` selects. `*` alone selects all of them."""
    if not keep:
        return []
    names = dict.fromkeys(present)
    if list(keep) == ["*"]:
        return list(names)
    for name in keep:
        if name not in names:
            message = f"keep: there is no column {name!r}{did_you_mean(name, names)}"
            raise InputError("unknown_column", message)
    return list(dict.fromkeys(keep))


def rename_kept_columns(kept: Sequence[str], results: Collection[str]) -> list[str]:
    """Prefix the kept names that clash with a result's, as when a scored file is scored again."""

    def free(name: str) -> str:
        name = f"kept_{name}"
        return free(name) if name in kept else name

    return [free(name) if name in results else name for name in kept]


def tidy_name(name: str, position: int) -> str:
    return name.strip() or f"column_{position}"


def require_distinct_names(names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError("duplicate_column", f"two columns are named {name!r}; rename one")


def json_rows(data: pa.Table) -> list[dict[str, Any]]:
    """Rows for strict JSON: dates, times and infinities as text, and null for NaN."""
    if data.num_columns == 0:
        return [{} for _ in range(data.num_rows)]
    names = data.column_names
    columns = [map(json_cell, python_cells(column)) for column in data.columns]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def json_cell(cell: Any) -> Any:
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, list):
        return [json_cell(item) for item in cell]
    if isinstance(cell, dict):
        return {key: json_cell(item) for key, item in cell.items()}
    if isinstance(cell, float) and not math.isfinite(cell):
        return None if math.isnan(cell) else str(cell)
    return cell


def require_object(row: object, index: int) -> None:
    if not isinstance(row, (dict, Mapping)):
        raise InputError(
            "invalid_rows",
            f"row {index + 1} is {quote(row)}; a row is an object of column names and values",
        )


def _folded(name: object) -> str:
    return "_".join(unicodedata.normalize("NFKC", str(name)).casefold().split())
