"""Gives each column a type and parsing rules, judged from all of its cells.

Whatever could be read another way gets a notice with a sample and the option that settles it.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.errors import InputError, Notice
from woodlot.schema.cells import DistinctCells, cell_text, counted, is_text, quote, quote_some
from woodlot.schema.columns import MISSING_AMONG_WORDS, CellParser, Column, UnreadableCellError
from woodlot.schema.conventions import Conventions
from woodlot.schema.conversion import as_floats, cast_plain, narrowed, parse_distinct
from woodlot.schema.names import match_names, unknown_column
from woodlot.schema.numerals import EXACT_DIGITS, is_digit_code
from woodlot.schema.options import ColumnType, ReadOptions
from woodlot.schema.tables import RawTable, Table

_VALUE_TYPES: dict[ColumnType, str] = {
    "boolean": "booleans",
    "number": "numbers",
    "time": "times",
    "datetime": "dates",
}
_TRIAL_CELLS = 200
_MOSTLY = 0.8
_MOST_STRAY_WORDS = 20
_FEW_VALUES = 10
_NEARLY_UNIQUE = 0.9
_FEWEST_IDENTIFIERS = 20
_MANY_CATEGORIES = 10_000
_MOST_SPELLINGS = 256
_REGION_CODE = re.compile(r"[A-Z]{2}|APAC|APJ|EMEA|LATAM|MEA|ROW")
_UNNAMED = re.compile(r"column_1|Unnamed: 0")


def infer_table(raw: RawTable, options: ReadOptions) -> Table:
    names = raw.cells.column_names
    types = options.types or {}
    spelled = match_names(types, names)
    for name in types.keys() - spelled.keys():
        raise unknown_column(name, names)
    given = {spelled[name]: kind for name, kind in types.items()}
    conventions = Conventions(replace(raw, options=options))
    data, columns, notices = {}, [], list(raw.notices)
    for name, cells in zip(names, raw.cells.columns, strict=True):
        typing = _Typing(name, cells, conventions)
        column, values = typing.as_given(given[name]) if name in given else typing.as_found()
        data[name] = narrowed(values)
        column.whole = data[name].type != values.type
        if raw.reading.format != "csv" and column.type in ("number", "boolean") and is_text(cells):
            column.spellings = [] if name in given else _spellings(cells)
        columns.append(column)
        notices += typing.notices
    return Table(pa.table(data), columns, notices)


def _spellings(cells: pa.ChunkedArray) -> list[str]:
    texts = pc.unique(cells).drop_null()
    return list(map(cell_text, texts.to_pylist())) if len(texts) <= _MOST_SPELLINGS else []


class _Typing:
    """The work of typing one column, which gathers notices as it goes."""

    def __init__(self, name: str, cells: pa.ChunkedArray, conventions: Conventions) -> None:
        self.name = name
        self.cells = cells
        self.conventions = conventions
        self.missing = [text.strip() for text in conventions.options.missing or ()]
        self.notices: list[Notice] = []

    def as_given(self, kind: ColumnType) -> tuple[Column, pa.ChunkedArray]:
        distinct = DistinctCells.of(self.cells)
        if kind in _VALUE_TYPES:
            column, self.notices = self.conventions.settle(self._rules(kind), distinct.cells)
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
        parser = CellParser(self._rules("number"))
        present = {
            index: cell
            for index, cell in enumerate(distinct.cells)
            if not parser.is_missing(cell.strip() if isinstance(cell, str) else cell)
        }
        code = next((cell for cell in present.values() if is_digit_code(cell_text(cell))), None)
        if code is not None and all(cell_text(c).lstrip("+-").isdigit() for c in present.values()):
            return self._as_words(distinct, code)
        for kind in _VALUE_TYPES if present else ():
            if column := self._try_type(kind, distinct, present):
                return column, parse_distinct(distinct, column)
        return self._as_words(distinct)

    def _rules(self, kind: ColumnType) -> Column:
        return Column(name=self.name, type=kind, missing=self.missing)

    def _notice(self, code: str, message: str) -> None:
        self.notices.append(Notice(code, f"column {self.name!r} {message}", self.name))

    def _as_plain_numbers(self) -> tuple[Column, pa.ChunkedArray] | None:
        column = self.conventions.settle_plain(self._rules("number"), self.cells)
        values = cast_plain(self.cells, column) if column else None
        if column is None or values is None or values.null_count == len(values):
            return None
        if _UNNAMED.fullmatch(self.name) and _counts_rows(values):
            self._notice("identifier", _left_out("numbers the rows"))
            return self._rules("text"), values.cast(pa.int64()).cast(pa.string())
        return None if _may_hold_codes(self.cells, values) else (column, values)

    def _as_plain_dates(self) -> tuple[Column, pa.ChunkedArray] | None:
        column = self._rules("datetime")
        values = cast_plain(self.cells, column)
        return None if values is None or values.null_count == len(values) else (column, values)

    def _try_type(
        self, kind: ColumnType, distinct: DistinctCells, present: dict[int, Any]
    ) -> Column | None:
        """Rules of this type, if the cells hold it but for a few stray words."""
        cells = list(present.values())
        trial = cells[:_TRIAL_CELLS]
        column, _ = self.conventions.settle(self._rules(kind), trial)
        if sum(_misfits(column, trial)) > max(len(trial) / 2, _MOST_STRAY_WORDS):
            return None
        column, notices = self.conventions.settle(self._rules(kind), cells)
        is_stray = np.fromiter(_misfits(column, cells), bool)
        counts = distinct.counts()[list(present)]
        strays = [cells[index] for index in np.flatnonzero(is_stray)]
        if counts[~is_stray].sum() < _MOSTLY * counts.sum():
            return None
        if strays:
            found = (
                f"holds mostly {_VALUE_TYPES[kind]}, but also {quote_some(strays)} in "
                f"{counted(int(counts[is_stray].sum()), 'row')}"
            )
            # Among few values, as in 0, 1, 2, 3+, a word is one more category.
            if len(strays) > _MOST_STRAY_WORDS or len(cells) - len(strays) <= _FEW_VALUES:
                fix = f"list those in `missing` to read it as {_VALUE_TYPES[kind]}"
                self._notice("stray_values", f"{found}, so it was read as words; {fix}")
                return None
            fix = "confirm that with `missing`, or set `types` to category to keep them"
            self._notice("stray_values", f"{found}, which were read as missing; {fix}")
            column.missing = [*column.missing, *map(cell_text, strays)]
        self.notices += notices
        return column

    def _word_rules(self, kind: ColumnType, distinct: DistinctCells) -> Column:
        column = self._rules(kind)
        if self.conventions.options.missing is None:
            words = {cell.strip() for cell in distinct.cells if isinstance(cell, str)}
            column.missing = _missing_among(words)
        return column

    def _as_words(
        self, distinct: DistinctCells, code: Any = None
    ) -> tuple[Column, pa.ChunkedArray]:
        column = self._word_rules("category", distinct)
        values = parse_distinct(distinct, column)
        words = pc.unique(values).drop_null().to_pylist()
        n_present = len(values) - values.null_count
        share = _NEARLY_UNIQUE if len(words) <= _MANY_CATEGORIES else 0.5
        fewest = _FEWEST_IDENTIFIERS if code is None else 1
        if not words:
            column.type = "text"
            self._notice("empty_column", "has no values, so it is left out of training")
        elif any(isinstance(cell, list | dict) for cell in distinct.cells):
            column.type = "text"
            self._notice("nested_values", _left_out("holds JSON arrays or objects"))
        elif len(words) >= max(fewest, share * n_present):
            column.type = "text"
            found = f"has {len(words):,} different values in {counted(n_present, 'row')}"
            self._notice("identifier", _left_out(f"{found}, such as {quote(code or words[0])}"))
        elif code is not None:
            self._notice(
                "digit_codes",
                f"holds codes such as {quote(code)}, which keep all of their digits as "
                "categories; set `types` to number if they are amounts",
            )
        else:
            self._note_doubtful_words(words)
        return column, values

    def _note_doubtful_words(self, words: list[str]) -> None:
        if "NA" in words and self.conventions.options.missing is None:
            self._notice(
                "na_category",
                "holds 'NA' among codes, so it is a category; list it in `missing` if it is a gap",
            )
        spelling, count = Counter(map(str.casefold, words)).most_common(1)[0]
        if count > 1:
            variants = [word for word in words if word.casefold() == spelling]
            self._notice(
                "case_variants",
                f"holds {quote_some(variants)}, which differ only in letter case and are kept "
                "apart; spell them alike if they are one, or set `types` to confirm it",
            )


def _left_out(reason: str) -> str:
    return (
        f"{reason}, so it is text and left out of training; name it in `features` or set "
        "`types` to use it"
    )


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


def _missing_among(words: set[str]) -> list[str]:
    """The usual spellings of a gap, but for those that belong with these words."""
    others = words.difference(MISSING_AMONG_WORDS, [""])
    meant = set()
    if all(map(str.isupper, others)) and any(map(_REGION_CODE.fullmatch, others)):
        meant.add("NA")
    if "+" in others:
        meant.add("-")
    return [spelling for spelling in MISSING_AMONG_WORDS if spelling not in meant]


def _counts_rows(values: pa.ChunkedArray) -> bool:
    numbers = as_floats(values)
    return numbers[0] in (0, 1) and len(numbers) > 1 and bool(np.all(np.diff(numbers) == 1))


def _may_hold_codes(cells: pa.ChunkedArray, values: pa.ChunkedArray) -> bool:
    """Whether whole numbers had leading zeros, or more digits than a float keeps."""
    if not pc.all(pc.equal(pc.floor(values), values)).as_py():
        return False
    if pc.max(pc.abs(values)).as_py() >= 10**EXACT_DIGITS:
        return True
    if not is_text(cells):
        return False
    return bool(pc.any(pc.match_substring_regex(pc.unique(cells), r"^\s*\+?0[0-9]")).as_py())
