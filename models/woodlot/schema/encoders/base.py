"""The base classes of encoders, and the descriptions of a model's columns and features."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import Field

from woodlot.base.arrays import Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import FeatureKind, TrainingSet
from woodlot.base.onnx_graph import Graph, Tensor, not_exportable
from woodlot.base.warnings import WarningItem, warn
from woodlot.schema.cells import counted, json_column
from woodlot.schema.columns import CellParser, Column
from woodlot.schema.parsing import (
    STORAGE_TYPES,
    as_float,
    as_floats,
    from_floats,
    narrowed,
    parse_column,
)
from woodlot.schema.ranges import TrainingRange
from woodlot.schema.sources import SourceColumn

DEFAULT_BRANCH = "which is treated like most of the training rows"


class ModelColumn(Column):
    """An input column of a model, with what training saw in it. Archives store these fields."""

    categories: list[str] = Field(default_factory=list)
    """Sorted, or from lowest to highest if `ordered`. A category's position is its code."""
    ordered: bool = Field(False, exclude_if=lambda ordered: not ordered)
    matching: Literal["names", "codes"] | None = Field(None, exclude_if=lambda how: how is None)
    """How an imported model knows its categories, which keep the order of its file."""
    has_gaps: bool = True
    """Whether training saw missing values."""
    range: TrainingRange | None = Field(None, exclude_if=lambda range: range is None)
    """Of a number. None if no value is to be warned of."""
    n_scores: int = Field(1, ge=1, le=1000, exclude_if=lambda count: count == 1)
    """How many scores of the target a text column gives."""
    n_components: int = Field(0, ge=0, le=1000, exclude_if=lambda count: not count)
    """How many SVD components a text column gives."""
    state: Any = Field(None, exclude=True, repr=False)
    """What a `StatefulEncoder` learnt. An archive stores it apart, with the other arrays."""


class Feature(NamedTuple):
    """One column of the feature matrix."""

    column: ModelColumn
    part: str | None = None
    """Tells the features of one column apart, such as a date's "month"."""
    kind: FeatureKind = "numeric"
    format_threshold: Callable[[float], float | str] = float
    """Turns a split's threshold into the value that the user is shown."""
    owner: int | None = None
    """The position of `column` in the schema. None for a feature that a predictor derives."""
    operand_owners: tuple[int | None, ...] = ()
    """For a generated feature, such as a ratio, the `owner` of each of its two operands."""
    score_index: int | None = None
    """Which of a text column's scores of the target it is."""

    @property
    def name(self) -> str:
        return f"{self.column.name} ({self.part})" if self.part else self.column.name


class Encoder(ABC):
    """Computes the features of one column. A subclass defines `features` and `transform`."""

    def __init__(self, column: ModelColumn) -> None:
        self.column = column
        self.parser = CellParser(column)

    @classmethod
    def model_column(cls, column: Column, values: pa.ChunkedArray) -> ModelColumn:
        """What a model stores about a table's column that has these typed values."""
        of_tables = {"label_spellings", "order", "content", "is_logged"}
        fields = column.model_dump(include=set(Column.model_fields) - of_tables)
        return ModelColumn(**fields, has_gaps=values.null_count > 0)

    @abstractmethod
    def features(self) -> list[Feature]:
        """A description of each column that `transform` returns."""

    @abstractmethod
    def transform(self, values: pa.ChunkedArray) -> Floats:
        """Rows by features for typed values. A feature is finite, or NaN where it is missing."""

    def inverse_transform(self, features: Floats) -> pa.ChunkedArray:
        """Typed values for a resampler's synthetic rows. By default they are missing."""
        return pa.chunked_array([pa.nulls(len(features), STORAGE_TYPES[self.column.type])])

    def to_onnx(self, graph: Graph, input_name: str) -> list[Tensor]:
        """Declare the column's input, and return tensors that side by side are its features."""
        raise not_exportable(f"there are no operators for the features of {self.column.name!r}")

    def encode_column(self, source: SourceColumn) -> tuple[Floats, list[WarningItem]]:
        """Parse and transform the cells of a table."""
        values = parse_column(source.cells, source.column, source.first_row)
        return self.transform(values), self._missing_warnings(values.null_count)

    def encode_cells(self, cells: list[Any], first_row: int) -> tuple[Floats, list[WarningItem]]:
        """The same for the cells of JSON rows."""
        array = pa.chunked_array([json_column(cells)])
        return self.encode_column(SourceColumn(array, self.column, [], first_row))

    def _missing_warnings(self, n_missing: int) -> list[WarningItem]:
        if self.column.has_gaps or not n_missing:
            return []
        # Users filter this warning by its wording, as tests/released does, so the wording stays.
        message = (
            f"column {self.column.name!r} had no gaps in training but is missing in "
            f"{counted(n_missing, 'row')}, {DEFAULT_BRANCH}"
        )
        return [warn("unexpected_missing", message, self.column.name)]


class StatefulEncoder(Encoder):
    """An encoder that is fitted inside each fold, on training rows that are in memory.

    What it learnt is `column.state`. It must also transform while that is None, because planning
    encodes the table before any fit, and finds duplicated rows by their features.
    """

    state_type: ClassVar[type]
    """A dataclass that the archive can store."""

    def column_for_classes(self, n_classes: int) -> ModelColumn:
        """The column for a target with this many classes, if its features depend on that."""
        return self.column

    @abstractmethod
    def check_state(self, state: Any) -> None:
        """Raise an `InputError` if a loaded state does not fit the column."""

    @abstractmethod
    def prepare(self, values: pa.ChunkedArray) -> Any:
        """Do the work that no fold changes. The result's `take(rows)` selects rows."""

    @abstractmethod
    def fit_transform(
        self,
        prepared: Any,
        data: TrainingSet,
        splits: Sequence[tuple[Integers, Integers]],
        context: FitContext,
    ) -> tuple[Any, Floats]:
        """The state learnt from the rows of `data`, and the features to train on.

        Features that depend on the target must be out-of-fold predictions by `splits`, as those of
        scikit-learn's `TargetEncoder` are.
        """

    @abstractmethod
    def transform_prepared(self, prepared: Any) -> Floats:
        """Rows by features for the result of `prepare`."""

    def transform(self, values: pa.ChunkedArray) -> Floats:
        return self.transform_prepared(self.prepare(values))

    def prepare_column(self, source: SourceColumn) -> tuple[Any, list[WarningItem]]:
        """Parse and prepare the cells of a table."""
        values = parse_column(source.cells, source.column, source.first_row)
        return self.prepare(values), self._missing_warnings(values.null_count)


class ScalarEncoder(Encoder):
    """An encoder that reduces each cell to one number, and derives its features from that number.

    JSON rows can then be encoded cell by cell, without the cost of building Arrow arrays.
    """

    def transform(self, values: pa.ChunkedArray) -> Floats:
        return self.expand(as_floats(values))

    def inverse_transform(self, features: Floats) -> pa.ChunkedArray:
        values = from_floats(np.ascontiguousarray(features[:, 0], np.float64), self.column)
        return narrowed(values) if self.column.whole else values

    def expand(self, numbers: Floats) -> Floats:
        """Rows by features, from each cell's number. The first feature is that number."""
        return numbers[:, None]

    def encode_cell(self, cell: Any) -> float:
        """The number for one cell. Raises `UnreadableCellError` if the cell does not parse."""
        return as_float(self.parser(cell))

    def encode_plain(self, cell: Any) -> float | None:
        """A fast path for `encode_cell`. Returns None if the cell needs parsing or a warning."""
        return math.nan if cell is None and self.column.has_gaps else None

    def cell_warnings(self, cells: list[Any], numbers: Floats) -> list[WarningItem]:
        """The warnings that `encode_column` would give, for cells encoded one at a time."""
        return self._missing_warnings(int(np.isnan(numbers).sum()))

    def _onnx_numbers(self, graph: Graph, name: str, sentinels: frozenset[float]) -> Tensor:
        """A numeric input as rows by 1, with NaN in place of the sentinels."""
        numbers = graph.input(name, np.float64, ["rows"])
        for sentinel in sorted(sentinels):
            numbers = numbers.apply("Equal", float(sentinel)).choose(np.nan, numbers)
        return numbers.apply("Unsqueeze", [1])
