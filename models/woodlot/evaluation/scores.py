"""What a model said about rows that it had not seen. Every report is computed from this.

The stored form is a compressed Arrow stream, with the settings as JSON in its metadata.
"""

import json
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, Field

from woodlot.arrays import Array, Floats, Integers
from woodlot.errors import InputError

Label: TypeAlias = bool | int | float | str
Task: TypeAlias = Literal["binary", "multiclass", "regression"]

_FORMAT_VERSION = 1
_METADATA_KEY = b"woodlot.scores"
_COLUMNS = ("row", "repeat", "fold", "weight", "actual", "predicted")
_SETTINGS = ("task", "classes", "positive_index", "threshold", "beta")


class ValidationSummary(BaseModel):
    """How rows were held out."""

    method: str
    folds: int | None = None
    repeats: int | None = None
    test_size: float | None = None
    rows: int = Field(description="The rows held out, each counted once however often it was.")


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

    task: Task
    validation: ValidationSummary
    classes: list[Label] | None = None
    positive_index: int | None = None
    threshold: float | None = None
    """The served model's."""
    beta: float = 1.0

    def to_table(self) -> pa.Table:
        """The entries as users see them, with labels in place of class indices."""
        columns = self._columns()
        if self.classes:
            labels = pa.array(self.classes)
            columns |= {name: labels.take(columns[name]) for name in ("actual", "predicted")}
        return pa.table(columns)

    def to_bytes(self) -> bytes:
        header = {
            "version": _FORMAT_VERSION,
            "validation": self.validation.model_dump(exclude_unset=True),
            **{name: getattr(self, name) for name in _SETTINGS},
        }
        table = pa.table(self._columns(), metadata={_METADATA_KEY: json.dumps(header)})
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="zstd")
        with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
            writer.write_table(table)
        return bytes(sink.getvalue())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        table = pa.ipc.open_stream(data).read_all()
        header = json.loads(table.schema.metadata[_METADATA_KEY])
        if header["version"] > _FORMAT_VERSION:
            raise InputError(
                "newer_format",
                f"these scores are stored in format {header['version']}, and this release reads "
                f"up to {_FORMAT_VERSION}; upgrade Woodlot",
            )
        scores = None
        if header["task"] == "binary":
            scores = table["score"].to_numpy()
        elif header["task"] == "multiclass":
            flat = table["probabilities"].combine_chunks().flatten().to_numpy()
            scores = flat.reshape(table.num_rows, len(header["classes"]))
        return cls(
            scores=scores,
            validation=ValidationSummary(**header["validation"]),
            **{name: table[name].to_numpy() for name in _COLUMNS},
            **{name: header[name] for name in _SETTINGS},
        )

    def _columns(self) -> dict[str, pa.Array]:
        columns = {name: pa.array(getattr(self, name)) for name in _COLUMNS}
        if self.scores is None:
            return columns
        if self.task == "binary":
            return columns | {"score": pa.array(self.scores)}
        lists = pa.FixedSizeListArray.from_arrays(np.ravel(self.scores), self.scores.shape[1])
        return columns | {"probabilities": lists}
