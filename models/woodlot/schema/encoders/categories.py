"""The encoders of categories, with or without an order."""

import math
import re
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.arrays import Floats
from woodlot.base.data import UNSEEN_CATEGORY
from woodlot.base.errors import did_you_mean
from woodlot.base.onnx_graph import ML_DOMAIN, Graph, Tensor
from woodlot.base.warnings import WarningItem, warn
from woodlot.schema.cells import DistinctCells, cell_text, counted, quote_some
from woodlot.schema.columns import MISSING_STRING_MARKERS, CellParser, Column
from woodlot.schema.encoders.base import DEFAULT_BRANCH, Feature, ModelColumn, ScalarEncoder
from woodlot.schema.labels import index_by_casefold, index_by_value, numeric_value
from woodlot.schema.numbers import parse_number
from woodlot.schema.orders import invalid_order
from woodlot.schema.sources import SourceColumn

_INTEGER_AS_FLOAT = re.compile(r"-?[0-9]+\.0+")
"""pandas writes the category 3 as 3.0 in a column with missing values."""
_MAX_SUGGESTION_SIZE = 50
"""Bounds both the categories and the characters that the search for a suggestion compares."""
_ONNX_BYTES_PER_KEY = 10  # The category's code, and protobuf's tags and length.


class CategoryEncoder(ScalarEncoder):
    """A category is its position among the sorted training categories, or `UNSEEN_CATEGORY`."""

    _UNSEEN = "not seen in training"
    _FATE_OF_UNSEEN = DEFAULT_BRANCH

    def __init__(self, column: ModelColumn) -> None:
        super().__init__(column)
        self._codes = {category: code for code, category in enumerate(column.categories)}

    @classmethod
    def model_column(cls, column: Column, values: pa.ChunkedArray) -> ModelColumn:
        spellings = pc.unique(values).drop_null().to_pylist()
        categories = {column.case_variants.get(spelling, spelling) for spelling in spellings}
        fields = {"type": "category", "categories": sorted(categories)}
        return super().model_column(column, values).model_copy(update=fields)

    def features(self) -> list[Feature]:
        return [Feature(self.column, kind="categorical")]

    def transform(self, values: pa.ChunkedArray) -> Floats:
        return self.encode_column(SourceColumn(values, self.column, []))[0]

    def inverse_transform(self, features: Floats) -> pa.ChunkedArray:
        codes = features[:, 0]
        indices = pa.array(np.nan_to_num(codes).astype(np.int64), mask=~(codes >= 0))
        return pa.chunked_array([pa.array(self.column.categories, pa.string()).take(indices)])

    def to_onnx(self, graph: Graph, input_name: str) -> list[Tensor]:
        column, strings = self.column, graph.input(input_name, object, ["rows"])
        # ONNX's only operator that changes case needs a locale, so the usual cases are listed.
        cases = (str.lower, str.upper, str.title, str.capitalize)
        recased = [case(category) for category in column.categories for case in cases]
        known = dict.fromkeys(
            ["", *column.missing, *column.categories, *column.case_variants, *recased]
        )
        keys = [spelling.encode() for spelling in known]
        graph.count_bytes(sum(map(len, keys)) + _ONNX_BYTES_PER_KEY * len(keys))
        values = self.expand(np.array([*map(self.encode_cell, known), UNSEEN_CATEGORY]))[:, 0]
        codes = strings.apply(
            "LabelEncoder",
            domain=ML_DOMAIN,
            keys_strings=np.array(keys, object),
            values_floats=values[:-1].astype(np.float32),
            default_float=float(values[-1]),
        )
        return [codes.astype(np.float64).apply("Unsqueeze", [1])]

    def encode_column(self, source: SourceColumn) -> tuple[Floats, list[WarningItem]]:
        # Cells are matched before they become strings, since a JSON number also matches by value.
        distinct, parser = DistinctCells.of(source.cells), CellParser(source.column)
        codes = np.array([self._code(cell, parser) for cell in distinct.cells], np.float64)
        unseen = [distinct.cells[index] for index in np.flatnonzero(codes == UNSEEN_CATEGORY)]
        codes = codes.take(distinct.index_of_row)
        return self.expand(codes), self._warnings(codes, unseen)

    def encode_cell(self, cell: Any) -> float:
        return self._code(cell, self.parser)

    def encode_plain(self, cell: Any) -> float | None:
        if type(cell) is str:
            return self._plain_codes.get(cell)
        return math.nan if cell is None and self.column.has_gaps else None

    def cell_warnings(self, cells: list[Any], numbers: Floats) -> list[WarningItem]:
        unseen = [cells[row] for row in np.flatnonzero(numbers == UNSEEN_CATEGORY)]
        return self._warnings(numbers, unseen)

    def _code(self, cell: Any, parser: CellParser) -> float:
        """Match a cell by its exact text, then by its numeric value, then in any letter case."""
        text = parser(cell)
        if text is None:
            return math.nan
        code = self._codes.get(text)
        if code is None and (not isinstance(cell, str) or _INTEGER_AS_FLOAT.fullmatch(text)):
            code = self._codes_by_value.get(numeric_value(cell))
        if code is None:
            code = self._codes_by_casefold.get(text.casefold())
        return UNSEEN_CATEGORY if code is None else code

    @cached_property
    def _plain_codes(self) -> dict[str, int]:
        """The codes of the categories that parsing leaves unchanged."""
        return {text: code for text, code in self._codes.items() if self.parser(text) == text}

    @cached_property
    def _codes_by_value(self) -> dict[float | None, int]:
        return index_by_value(self.column.categories)

    @cached_property
    def _codes_by_casefold(self) -> dict[str, int]:
        return index_by_casefold(self.column.categories)

    def _warnings(self, codes: Floats, unseen_cells: list[Any]) -> list[WarningItem]:
        missing = [] if self.column.has_gaps else self._missing_warnings(int(np.isnan(codes).sum()))
        if not unseen_cells:
            return missing
        name, known = self.column.name, self.column.categories
        unseen = list(dict.fromkeys(map(cell_text, unseen_cells)))
        # A prediction waits for the suggestion, so it is made only when the search is short.
        is_short = len(unseen) == 1 and max(len(unseen[0]), len(known)) <= _MAX_SUGGESTION_SIZE
        message = (
            f"column {name!r} holds {quote_some(unseen)}, {self._UNSEEN}, in "
            f"{counted(int(np.sum(codes == UNSEEN_CATEGORY)), 'row')}, {self._FATE_OF_UNSEEN}"
            f"{did_you_mean(unseen[0], known) if is_short else ''}"
        )
        return [warn("unseen_category", message, name), *missing]


class OrdinalEncoder(CategoryEncoder):
    """An ordered category is its rank, which is split like a number. Any other value is missing."""

    _FATE_OF_UNSEEN = "which has no place in the order and is treated as missing"

    @classmethod
    def model_column(cls, column: Column, values: pa.ChunkedArray) -> ModelColumn:
        """Raises an `InputError` if the order omits one of the values."""
        missing = column.missing
        if not column.holds_strings:
            missing = list(dict.fromkeys([*missing, *MISSING_STRING_MARKERS]))
        ordinal = ModelColumn(
            name=column.name,
            type="category",
            missing=missing,
            case_variants=column.case_variants,
            categories=column.order,
            ordered=True,
            has_gaps=values.null_count > 0,
        )
        encoder, cells = cls(ordinal), pc.unique(values).drop_null().to_pylist()
        if omitted := [cell for cell in cells if encoder.encode_cell(cell) == UNSEEN_CATEGORY]:
            problem = f"holds {quote_some(sorted(omitted))}, which its order omits"
            raise invalid_order(column.name, f"{problem}; list every value, from lowest to highest")
        return ordinal

    def features(self) -> list[Feature]:
        return [Feature(self.column, kind="ordinal")]

    def expand(self, numbers: Floats) -> Floats:
        return np.where(numbers == UNSEEN_CATEGORY, np.nan, numbers)[:, None]

    def _code(self, cell: Any, parser: CellParser) -> float:
        """A code that was read as a number in training may be written in any way, such as 2.50."""
        code = super()._code(cell, parser)
        if code != UNSEEN_CATEGORY:
            return code
        return self._codes_by_number.get(parse_number(cell_text(cell), "."), code)

    @cached_property
    def _codes_by_number(self) -> dict[float | None, int]:
        texts, codes = self.column.categories, self._codes_by_value.items()
        return {value: code for value, code in codes if parse_number(texts[code], ".") is not None}
