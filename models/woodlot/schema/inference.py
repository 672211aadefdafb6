"""Gives each column a type and parsing rules, judged from all of its cells.

Whatever could be read another way gets a notice with a sample and the option that settles it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.arrays import Array, Integers
from woodlot.errors import InputError, Notice
from woodlot.schema import letter_case, lookalikes, words
from woodlot.schema.cells import (
    DistinctCells,
    Tally,
    cell_text,
    counted,
    is_among,
    is_text,
    python_cells,
    quote_some,
)
from woodlot.schema.censored import is_range
from woodlot.schema.columns import MISSING_AMONG_VALUES, CellParser, Column, UnreadableCellError
from woodlot.schema.conventions import Conventions
from woodlot.schema.conversion import cast_plain, distinct_words, narrowed, parse_distinct
from woodlot.schema.names import match_names, unknown_column
from woodlot.schema.numerals import is_number
from woodlot.schema.options import ColumnType, Reading, ReadOptions
from woodlot.schema.tables import RawTable, Table, threads_for
from woodlot.threads import run_all

_VALUE_TYPES: dict[ColumnType, str] = {
    "boolean": "booleans",
    "number": "numbers",
    "time": "times",
    "datetime": "dates",
}
_TRIAL_CELLS = 200
_TRIAL_ROWS = 10_000
_MOSTLY = 0.75
_NEARLY_ALL = 0.95
_FEW_STRAY_WORDS = 3
_MOST_STRAY_WORDS = 20
_FEW_VALUES = 10
_MOST_GRADES = 50
_MOST_SPELLINGS = 256
_UNTYPED_FORMATS = ("csv", "xlsx")


def infer_table(raw: RawTable, options: ReadOptions) -> Table:
    names = raw.cells.column_names
    types = options.types or {}
    spelled = match_names(types, names)
    for name in types.keys() - spelled.keys():
        raise unknown_column(name, names)
    given = {spelled[name]: kind for name, kind in types.items()}
    conventions = Conventions(replace(raw, options=options))

    tallies = {}

    def type_column(name: str) -> tuple[Column, pa.ChunkedArray, list[Notice]]:
        cells = raw.cells[name]
        typing = _Typing(name, cells, conventions, is_first=name == names[0])
        with _refusing_long_text(name, cells):
            column, values = typing.as_given(given[name]) if name in given else typing.as_found()
        if column.type == "number" and name not in given:
            typing.notices += lookalikes.serial_date_notices(name, values)
        stored = narrowed(values)
        column.whole = stored.type != values.type
        if typing.tally is not None:
            tallies[name] = typing.tally
        is_sent_as_text = raw.reading.format not in _UNTYPED_FORMATS and is_text(cells)
        if is_sent_as_text and column.type in ("number", "boolean") and name not in given:
            column.label_spellings = _spellings(cells)
        return column, stored, typing.notices

    columns, data, found = zip(*run_all(type_column, names, threads_for(raw.cells)), strict=True)
    notices = [*raw.notices, *chain(*found)]
    return Table(pa.table(list(data), names=names), list(columns), notices, tallies)


def infer_censored(name: str, texts: pa.ChunkedArray) -> tuple[Column, pa.ChunkedArray] | None:
    """The rules and values of text that holds only numbers and some bounds, such as >500."""
    top = pc.unique(texts[:_TRIAL_ROWS]).drop_null()[:_TRIAL_CELLS]
    if not any(is_number(text.strip()) for text in top.to_pylist()):
        return None
    raw = RawTable(pa.table({name: texts.cast(pa.string())}), Reading(format="arrow"))
    table = infer_table(raw, ReadOptions())
    column = table.columns[0]
    return (column, table.data[0]) if column.reads_censored and not column.missing else None


@contextmanager
def _refusing_long_text(name: str, cells: pa.ChunkedArray) -> Iterator[None]:
    """One Arrow array holds 2 GB of text. A longer column passes if no step has to join it up."""
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowCapacityError):
        if cells.nbytes < 2**31:
            raise
        message = f"column {name!r} holds over 2 GB of text; leave it out, or send fewer rows"
        raise InputError("too_large", message) from None


def _spellings(cells: pa.ChunkedArray) -> list[str]:
    texts = pc.unique(cells).drop_null()
    return list(map(cell_text, texts.to_pylist())) if len(texts) <= _MOST_SPELLINGS else []


class _Typing:
    """The work of typing one column, which gathers notices as it goes."""

    def __init__(
        self, name: str, cells: pa.ChunkedArray, conventions: Conventions, *, is_first: bool
    ) -> None:
        self.name = name
        self.is_first = is_first
        self.cells = cells
        self.conventions = conventions
        self.missing = [text.strip() for text in conventions.options.missing or ()]
        self.notices: list[Notice] = []
        self.tally: Tally | None = None

    def as_given(self, kind: ColumnType) -> tuple[Column, pa.ChunkedArray]:
        distinct = DistinctCells.of(self.cells)
        if kind in _VALUE_TYPES:
            column, self.notices = self.conventions.settle(self._rules(kind), distinct.cells)
            if kind == "number":
                column.reads_censored = any(map(CellParser(column).is_censored, distinct.cells))
            if kind == "datetime":
                column.serial_dates = any(is_number(cell_text(cell)) for cell in distinct.cells)
        else:
            column = self._word_rules(kind, distinct)
        try:
            return column, parse_distinct(distinct, column)
        except InputError as error:
            fix = ", list it in `missing`, or change `types`"
            raise InputError(error.code, error.message + fix) from None

    def as_found(self) -> tuple[Column, pa.ChunkedArray]:
        if plain := self._as_plain_numbers() or self._as_plain_dates():
            return plain
        distinct = DistinctCells.of(self.cells)
        texts = distinct.texts
        is_gap = is_among(texts, MISSING_AMONG_VALUES, lower=True) | is_among(texts, self.missing)
        present = np.flatnonzero(~is_gap)
        holds_codes, code = lookalikes.find_codes(texts.filter(~is_gap) if is_gap.any() else texts)
        for kind in _VALUE_TYPES if len(present) and not holds_codes else ():
            if column := self._try_type(kind, distinct, present):
                return column, parse_distinct(distinct, column)
        return self._as_words(distinct, code)

    def _rules(self, kind: ColumnType) -> Column:
        return Column(name=self.name, type=kind, missing=self.missing)

    def _notice(self, code: str, message: str) -> None:
        self.notices.append(Notice(code, f"column {self.name!r} {message}", self.name))

    def _as_plain_numbers(self) -> tuple[Column, pa.ChunkedArray] | None:
        column = self.conventions.settle_plain(self._rules("number"), self.cells)
        values = cast_plain(self.cells, column) if column else None
        if column is None or values is None or values.null_count == len(values):
            return None
        has_header = self.conventions.options.header_row != 0
        if self.is_first and lookalikes.numbers_rows(self.name, values, has_header=has_header):
            self._notice("identifier", words.left_out("numbers the rows"))
            return self._rules("text"), values.cast(pa.int64()).cast(pa.string())
        return None if lookalikes.may_hold_codes(self.cells, values) else (column, values)

    def _as_plain_dates(self) -> tuple[Column, pa.ChunkedArray] | None:
        column = self._rules("datetime")
        values = cast_plain(self.cells, column)
        return None if values is None or values.null_count == len(values) else (column, values)

    def _try_type(
        self, kind: ColumnType, distinct: DistinctCells, present: Integers
    ) -> Column | None:
        """Rules of this type, if the cells hold it but for a few stray words."""
        top = present[:_TRIAL_CELLS]
        trial = python_cells(distinct.values[: top[-1] + 1].take(top))
        column, _ = self.conventions.settle(self._rules(kind), trial)
        column.reads_censored = kind == "number"
        if sum(_misfits(column, trial)) > max(len(trial) / 2, _MOST_STRAY_WORDS):
            return None
        cells = [distinct.cells[index] for index in present.tolist()]
        column, notices = self.conventions.settle(self._rules(kind), cells)
        is_stray = np.fromiter(_misfits(column, cells), bool)
        counts = distinct.counts()[present]
        if kind == "number" and is_stray.any():
            is_censored = _censored_among(column, cells, is_stray, counts)
            if is_censored.any():
                column.reads_censored = True
                is_stray &= ~is_censored
                notices.append(self._censored_notice(cells, is_censored, counts))
        strays = [cells[index] for index in np.flatnonzero(is_stray)]
        if strays:
            found = (
                f"holds {_VALUE_TYPES[kind]}, but also {quote_some(strays)} in "
                f"{counted(int(counts[is_stray].sum()), 'row')}"
            )
            if not _are_gaps(counts[is_stray], counts[~is_stray]):
                if counts[~is_stray].sum() >= _MOSTLY * counts.sum():
                    fix = f"if those are gaps, list them in `missing` to read {_VALUE_TYPES[kind]}"
                    self._notice("stray_values", f"{found}, so it was read as words; {fix}")
                return None
            fix = "confirm that with `missing`, or set `types` to category to keep them"
            self._notice("stray_values", f"{found}, which were read as missing; {fix}")
            column.missing = [*column.missing, *map(cell_text, strays)]
        self.notices += notices
        return column

    def _censored_notice(self, cells: list[Any], is_censored: Array, counts: Integers) -> Notice:
        found = quote_some([cells[index] for index in np.flatnonzero(is_censored)])
        message = (
            f"column {self.name!r} holds numbers, but also {found} in "
            f"{counted(int(counts[is_censored].sum()), 'row')}; a bound is read as just beyond "
            "its number and a range as its middle, so set `types` to number to confirm that, or "
            "list those cells in `missing`"
        )
        return Notice("censored_values", message, self.name)

    def _as_words(
        self, distinct: DistinctCells, code: str | None = None
    ) -> tuple[Column, pa.ChunkedArray]:
        column = self._word_rules("category", distinct)
        spelled = distinct_words(distinct, column)
        if spelled.equals(distinct.values) and self.cells.type == pa.string():
            values, different = self.cells, spelled.drop_null()
        else:
            values, different = spelled.take(distinct.index_of_row), pc.unique(spelled).drop_null()
        n_present = len(values) - values.null_count
        column.type, remarks = words.judge(distinct, different, n_present, code)
        if column.type == "text":
            self.tally = Tally(len(different), [])
        elif groups := letter_case.variant_groups(different.to_pylist()):
            column.case_variants = letter_case.find_case_variants([values])
            self.notices.append(letter_case.variants_notice(column, groups[0]))
        elif len(different) == len(spelled) - spelled.null_count:  # no two are spelled alike
            self.tally = Tally.of(spelled, distinct.counts())
        for remark in remarks:
            if remark.code != "na_category" or self.conventions.options.missing is None:
                self._notice(*remark)
        return column, values

    def _word_rules(self, kind: ColumnType, distinct: DistinctCells) -> Column:
        column = self._rules(kind)
        if self.conventions.options.missing is None:
            column.missing = words.missing_among(distinct)
        return column


def _misfits(column: Column, cells: list[Any]) -> Iterator[bool]:
    parser = CellParser(column)
    for cell in cells:
        if column.type == "boolean":  # Yes and 1 keep their spelling unless `types` asks
            yield cell_text(cell).lower() not in ("true", "false")
            continue
        try:
            parser(cell)
        except UnreadableCellError:
            yield True
        else:
            yield False


def _censored_among(column: Column, cells: list[Any], is_stray: Array, counts: Integers) -> Array:
    """Which stray cells are bounds or ranges of the other cells' numbers."""
    parser, is_censored = CellParser(column), is_stray.copy()
    is_censored[is_stray] = [parser.is_censored(cells[at]) for at in np.flatnonzero(is_stray)]
    # Many different ranges are codes with a hyphen, such as 555-1234.
    n_ranges = sum(is_range(cells[at].strip()) for at in np.flatnonzero(is_censored))
    are_numbers = (
        is_censored.any()
        and n_ranges <= _MOST_STRAY_WORDS
        and _are_gaps(counts[is_censored].sum(keepdims=True), counts[~is_stray])
    )
    return is_censored if are_numbers else np.zeros_like(is_censored)


def _are_gaps(stray_counts: Integers, value_counts: Integers) -> bool:
    """Whether words among values stand for gaps, judged by the rows that hold each of them."""
    n_values = value_counts.sum()
    share = n_values / (n_values + stray_counts.sum())
    if len(value_counts) <= _FEW_VALUES:
        # Among a few values that repeat, as in 0, 1, 2, 3+, a word is one more category.
        return bool(share >= _MOSTLY and n_values < 2 * len(value_counts))
    if len(stray_counts) > 1 and share < 0.5 and len(value_counts) <= _MOST_GRADES:
        # Several words that fill most rows, as in A, B, C beside 1 to 12, are grades or codes.
        return False
    most_words = _MOST_STRAY_WORDS if share >= _NEARLY_ALL else _FEW_STRAY_WORDS
    return len(stray_counts) <= most_words
