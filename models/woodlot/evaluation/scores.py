"""What a model said about rows that it had not seen. Every report is computed from this.

The stored form is a compressed Arrow stream, with all other fields as JSON in its metadata.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.errors import check_version
from woodlot.evaluation.records import (
    FoldRecord,
    LeaderboardRow,
    LearningCurve,
    ThresholdChoice,
    ValidationSummary,
)
from woodlot.evaluation.slices import Slice
from woodlot.schema import Label, Task

_FORMAT_VERSION = 1
_METADATA_KEY = b"woodlot.scores"
_COLUMNS = ("row", "repeat", "fold", "weight", "actual", "predicted")


class _Header(BaseModel):
    """The fields of `HeldOutScores` that are no arrays. A new one needs a default."""

    task: Task
    validation: ValidationSummary
    classes: list[Label] | None = None
    positive_index: int | None = None
    threshold: float | None = None
    beta: float = 1.0
    folds: list[FoldRecord] = []
    learning_curve: list[LearningCurve] = []
    leaderboard: list[LeaderboardRow] = []
    threshold_choice: ThresholdChoice | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class HeldOutScores:
    """One entry for each time a row was held out."""

    row: Integers
    """The row's position in its dataset. Rows, repeats and folds count from 0."""
    repeat: Integers
    fold: Integers
    weight: Floats
    actual: Array
    """Class indices, or values for regression; `predicted` likewise."""
    predicted: Array
    scores: Floats | None = None
    """Binary: the positive class's probability. Multiclass: a column for each class."""
    groups: Integers | None = None
    """Entries of one group are not independent, which widens the intervals."""
    slices: dict[str, Slice] = field(default_factory=dict)

    task: Task
    validation: ValidationSummary
    classes: list[Label] | None = None
    positive_index: int | None = None
    threshold: float | None = None
    """The served model's."""
    beta: float = 1.0
    pool_folds: bool = False
    """Pool even folds of groups or periods, as release 0.1.0 did. It is not stored."""

    folds: list[FoldRecord] = field(default_factory=list)
    """Without these, the trivial model comes from the held-out rows."""
    learning_curve: list[LearningCurve] = field(default_factory=list)
    leaderboard: list[LeaderboardRow] = field(default_factory=list)
    threshold_choice: ThresholdChoice | None = None

    def fold_keys(self) -> Integers:
        """A number for each entry's repeat and fold."""
        return self.repeat.astype(np.intp) * (int(self.fold.max()) + 1) + self.fold

    def entries_by_key(self, keys: Integers) -> Iterator[tuple[int, Integers]]:
        """The entries of each key that has some weight, still in their order."""
        # NumPy sorts narrow integers by radix.
        order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
        for key, entries in enumerate(np.split(order, np.cumsum(np.bincount(keys))[:-1])):
            if self.weight[entries].any():
                yield key, entries

    def take(self, entries: Integers) -> Self:
        arrays = {name: getattr(self, name) for name in (*_COLUMNS, "scores", "groups")}
        return replace(
            self,
            slices={name: column.take(entries) for name, column in self.slices.items()},
            **{name: array[entries] for name, array in arrays.items() if array is not None},
        )

    def scores_of(self, index: int) -> Floats:
        """One class's probability in each entry."""
        assert self.scores is not None
        if self.task == "multiclass":
            return self.scores[:, index]
        return self.scores if index == self.positive_index else 1 - self.scores

    def decided_at(self, threshold: float) -> Self:
        """Binary entries with every label decided anew."""
        positive = self.positive_index
        assert positive is not None
        is_flagged = self.scores_of(positive) >= threshold
        return replace(self, predicted=np.where(is_flagged, positive, 1 - positive))

    def to_table(self) -> pa.Table:
        """The entries as users see them, with labels in place of class indices."""
        columns = self._columns()
        if self.classes:
            labels = pa.array(self.classes)
            columns |= {name: labels.take(columns[name]) for name in ("actual", "predicted")}
        return pa.table(columns)

    def to_bytes(self) -> bytes:
        header = _Header.model_validate(self, from_attributes=True).model_dump(mode="json") | {
            "version": _FORMAT_VERSION,
            # A report shows only the settings that its validation method has.
            "validation": self.validation.model_dump(exclude_unset=True),
            "slices": {name: column.subgroups for name, column in self.slices.items()},
        }
        codes = {f"slice:{name}": column.codes for name, column in self.slices.items()}
        table = pa.table(self._columns() | codes, metadata={_METADATA_KEY: json.dumps(header)})
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="zstd")
        with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
            writer.write_table(table)
        return bytes(sink.getvalue())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        table = pa.ipc.open_stream(data).read_all()
        header = json.loads(table.schema.metadata[_METADATA_KEY])
        check_version("the report", header["version"], _FORMAT_VERSION)
        scores = None
        if header["task"] == "binary":
            scores = table["score"].to_numpy()
        elif header["task"] == "multiclass":
            flat = table["probabilities"].combine_chunks().flatten().to_numpy()
            scores = flat.reshape(table.num_rows, len(header["classes"]))
        return cls(
            scores=scores,
            groups=table["group"].to_numpy() if "group" in table.column_names else None,
            slices={
                name: Slice(subgroups, table[f"slice:{name}"].to_numpy())
                for name, subgroups in header["slices"].items()
            },
            **dict(_Header.model_validate(header)),
            **{name: table[name].to_numpy() for name in _COLUMNS},
        )

    def _columns(self) -> dict[str, pa.Array]:
        columns = {name: pa.array(getattr(self, name)) for name in _COLUMNS}
        if self.groups is not None:
            columns["group"] = pa.array(self.groups)
        if self.scores is None:
            return columns
        if self.task == "binary":
            return columns | {"score": pa.array(self.scores)}
        lists = pa.FixedSizeListArray.from_arrays(np.ravel(self.scores), self.scores.shape[1])
        return columns | {"probabilities": lists}
