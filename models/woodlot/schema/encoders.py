"""One input of a model: its rules, its categories, and how its cells become numbers."""

import math
import re
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from woodlot.base.arrays import Floats
from woodlot.base.data import UNSEEN_CATEGORY
from woodlot.base.errors import did_you_mean
from woodlot.base.warnings import (
    WarningItem,
    warn,
)
from woodlot.schema.cells import DistinctCells, cell_text, counted, quote_some
from woodlot.schema.columns import CellParser, Column
from woodlot.schema.conventions import first_doubtful, grouping_warnings
from woodlot.schema.datetimes import CALENDAR_PARTS
from woodlot.schema.labels import index_by_casefold, index_by_meaning, meaning
from woodlot.schema.numbers import OTHER_MARK
from woodlot.schema.parsing import as_float, as_floats, from_floats, narrowed, parse_column
from woodlot.schema.sources import Located

_LARGEST_PLAIN = 2**53
_WHOLE_AS_FLOAT = re.compile(r"-?[0-9]+\.0+")
"""pandas writes the category 3 as 3.0 in a column with missing values."""
_MOST_TO_COMPARE = 50
"""Categories, and characters of the unseen one."""


class ModelColumn(Column):
    """A column as a model knows it."""

    categories: list[str] = Field(default_factory=list)
    """Sorted. A category's position is its code."""
    has_gaps: bool = True
    """Whether training saw missing values."""

    @classmethod
    def of(cls, column: Column, values: pa.ChunkedArray) -> "ModelColumn":
        """The input for a column with these typed values."""
        fields = set(Column.model_fields) - {"label_spellings"}
        rules = column.model_dump(include=fields)
        if column.holds_strings:
            spellings = pc.unique(values).drop_null().to_pylist()
            categories = {column.case_variants.get(spelling, spelling) for spelling in spellings}
            rules |= {"type": "category", "categories": sorted(categories)}
        return cls(**rules, has_gaps=values.null_count > 0)

    @property
    def calendar_parts(self) -> tuple[str, ...]:
        """The features that follow a date's own. Dates without a time have no hour."""
        if self.type != "datetime":
            return ()
        return CALENDAR_PARTS[:-1] if self.whole else CALENDAR_PARTS


class Encoder:
    """Gives the number for one cell or for a column of them, by the same rules."""

    def __init__(self, column: ModelColumn) -> None:
        self.column = column
        self.parser = CellParser(column)
        self._codes = {word: code for code, word in enumerate(column.categories)}
        self._holds_words = column.holds_strings
        self._takes_any_number = (
            column.type == "number" and not column.missing and column.unit != "%"
        )

    @cached_property
    def _codes_by_meaning(self) -> dict[float | None, int]:
        return index_by_meaning(self.column.categories)

    @cached_property
    def _codes_by_casefold(self) -> dict[str, int]:
        return index_by_casefold(self.column.categories)

    @cached_property
    def _plain_words(self) -> dict[str, int]:
        codes = self._codes if self._holds_words else {}
        return {word: code for word, code in codes.items() if self.parser(word) == word}

    def encode_plain(self, cell: Any) -> float | None:
        """The number for a cell that needs no parsing and deserves no warning, as most do."""
        kind = type(cell)
        if kind is str:
            return self._plain_words.get(cell)
        if kind is int or kind is float:
            return cell if self._takes_any_number and abs(cell) < _LARGEST_PLAIN else None
        return math.nan if cell is None and self.column.has_gaps else None

    def encode_cell(self, cell: Any) -> float:
        return self._code(cell, self.parser) if self._holds_words else as_float(self.parser(cell))

    def _code(self, cell: Any, parser: CellParser) -> float:
        word = parser(cell)
        if word is None:
            return math.nan
        code = self._codes.get(word)
        if code is None and (not isinstance(cell, str) or _WHOLE_AS_FLOAT.fullmatch(word)):
            code = self._codes_by_meaning.get(meaning(cell))
        if code is None:
            code = self._codes_by_casefold.get(word.casefold())
        return UNSEEN_CATEGORY if code is None else code

    def encode_column(self, located: Located) -> tuple[Floats, list[WarningItem]]:
        cells, rules, warnings, first_row = located
        if self._holds_words:
            distinct, parser = DistinctCells.of(cells), CellParser(rules)
            codes = np.array([self._code(cell, parser) for cell in distinct.cells], np.float64)
            values = codes[distinct.index_of_row]
            unseen = [distinct.cells[index] for index in np.flatnonzero(codes == UNSEEN_CATEGORY)]
            return values, self._warnings(values, unseen)
        values = as_floats(parse_column(cells, rules, first_row))
        if rules.type == "number" and not rules.has_thousands_marks:
            doubtful = first_doubtful(cells, OTHER_MARK[rules.decimal])
            warnings = warnings + grouping_warnings(rules, doubtful)
        return values, warnings + self._warnings(values, [])

    def warnings_of_cells(self, cells: list[Any], values: Floats) -> list[WarningItem]:
        """What `encode_column` says, for cells that went through `encode_cell`."""
        if self._holds_words:
            unseen = [cells[row] for row in np.flatnonzero(values == UNSEEN_CATEGORY)]
            return self._warnings(values, unseen)
        numerals = cells if self.column.type == "number" else []
        grouping = [
            warning for cell in numerals for warning in grouping_warnings(self.column, cell)
        ]
        return grouping[:1] + self._warnings(values, [])

    def _warnings(self, values: Floats, unseen: list[Any]) -> list[WarningItem]:
        name, warnings = self.column.name, []
        outcome = "which is treated like most of the training rows"
        if unseen:
            words = list(dict.fromkeys(map(cell_text, unseen)))
            rows = counted(int(np.sum(values == UNSEEN_CATEGORY)), "row")
            found = f"column {name!r} holds {quote_some(words)}, not seen in training, in {rows}"
            message = f"{found}, {outcome}{self._suggestion(words)}"
            warnings.append(warn("unseen_category", message, name))
        if not self.column.has_gaps and (n_gaps := int(np.isnan(values).sum())):
            rows = counted(n_gaps, "row")
            message = f"column {name!r} had no gaps in training but is missing in {rows}, {outcome}"
            warnings.append(warn("unexpected_missing", message, name))
        return warnings

    def _suggestion(self, words: list[str]) -> str:
        """Only where the search is quick, since a row's reply waits for it."""
        known = self.column.categories
        is_quick = len(words) == 1 and max(len(words[0]), len(known)) <= _MOST_TO_COMPARE
        return did_you_mean(words[0], known) if is_quick else ""

    def decode(self, values: Floats) -> pa.ChunkedArray:
        if self._holds_words:
            codes = pa.array(np.nan_to_num(values).astype(np.int64), mask=~(values >= 0))
            return pa.chunked_array([pa.array(self.column.categories, pa.string()).take(codes)])
        typed = from_floats(values, self.column)
        return narrowed(typed) if self.column.whole else typed
