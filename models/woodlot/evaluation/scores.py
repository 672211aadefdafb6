"""A model's predictions for held-out rows, from which every report is computed.

`HeldOutScores` also carries what a report needs and the predictions cannot tell: how the rows were
held out, what each fold learnt, and the subgroups of each row.

The stored form is a compressed Arrow stream, with the other fields as JSON in its metadata. Stored
scores must stay readable, so every new field of the classes here needs a default.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, Field

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.data import TrainingSet
from woodlot.base.errors import check_version
from woodlot.base.quantiles import weighted_quantiles
from woodlot.evaluation.slices import Slice
from woodlot.objectives.choice import ObjectiveChoice
from woodlot.schema import Label, Task

Interval: TypeAlias = tuple[float, float]

REPORTED_COVERAGE = 0.9
"""The nominal coverage of the prediction intervals that a report measures."""
_MAX_QUANTILE_ROWS = 200_000

_FORMAT_VERSION = 1
_METADATA_KEY = b"woodlot.scores"
_COLUMNS = ("row", "repeat", "fold", "weight", "actual", "predicted")
_OPTIONAL_COLUMNS = ("exposure", "lower", "upper")
_SCORES_COLUMNS = {"binary": "score", "multiclass": "probabilities"}
_PREDICTIONS = ("predicted", "scores", "lower", "upper")
_SECOND_PREFIX = "against:"


class ValidationSummary(BaseModel):
    """How rows were held out."""

    method: str
    folds: int | None = None
    repeats: int | None = None
    test_size: float | None = None
    column: str | None = None
    dataset_id: str | None = None
    group_duplicates: bool | None = Field(None, description="Whether duplicate rows shared a fold.")
    reason: str | None = Field(None, description="One sentence on why this method was used.")
    rows: int = Field(description="The number of distinct rows that were held out.")


class FoldRecord(BaseModel):
    """What was learnt from one fold's training rows."""

    repeat: int
    fold: int
    baseline: list[float]
    """What a model without features would predict: the class frequencies, or the mean.

    With an exposure, the mean is a rate.
    """
    quantile: float | None = None
    """What it would predict in place of the mean, if the objective aims at a quantile."""
    bounds: Interval | None = None
    """Regression: the prediction interval that it would give every row."""
    threshold: float | None = None
    candidate: dict[str, Any] | None = None
    """The winning candidate, if several were compared."""

    @classmethod
    def of(
        cls, training: TrainingSet, objective: Mapping[str, Any] | None = None, **fields: Any
    ) -> Self:
        """Make the record from the fold's training rows, before any resampling.

        With an exposure, the rows must be in the form of rates.
        """
        if training.n_classes:
            baseline = (training.class_totals() / training.weights.sum()).tolist()
        else:
            baseline = [float(np.average(training.targets, weights=training.weights))]
            fields |= baseline_quantiles(training.targets, training.weights, objective)
        return cls(baseline=baseline, **fields)


def choice_of(objective: Mapping[str, Any] | None) -> ObjectiveChoice:
    """An objective without its reason. Scores that record none are of squared error."""
    objective = objective or {"name": "squared", "params": {}}
    return ObjectiveChoice.model_construct(name=objective["name"], params=objective["params"])


def baseline_quantiles(
    targets: Floats, weights: Floats, objective: Mapping[str, Any] | None
) -> dict[str, Any]:
    """The fields `bounds` and `quantile` of a `FoldRecord`."""
    rows = np.flatnonzero(weights)
    if len(rows) > _MAX_QUANTILE_ROWS:
        rows = np.random.default_rng(0).choice(rows, _MAX_QUANTILE_ROWS)
    tail, level = (1 - REPORTED_COVERAGE) / 2, choice_of(objective).level
    levels = [tail, 1 - tail, level or 0.5]
    low, high, quantile = weighted_quantiles(targets[rows], weights[rows], levels).tolist()
    return {"bounds": (low, high), "quantile": quantile if level else None}


class LearningCurve(BaseModel):
    """One fold's held-out loss as its boosted model grows, before any calibration."""

    repeat: int
    fold: int
    metric: str = Field(description="The name of a metric: `log_loss`, or the objective's own.")
    rounds: list[int]
    losses: list[float | None]


class ThresholdChoice(BaseModel):
    """The goal for which the served threshold was chosen."""

    goal: dict[str, Any] = Field(description="In the form of a training request's `threshold`.")
    met: bool = Field(
        description="False if no threshold meets the goal, or held-out rows clearly miss it."
    )
    shortfall: str | None = None


class LeaderboardRow(BaseModel):
    """One candidate, measured on the folds that were used for selection."""

    candidate: dict[str, Any] = Field(description="Its `algorithm`, `params` and `resampler`.")
    metric: str = Field(description="The metric that ranks the candidates.")
    score: float | None = Field(None, description="The candidate's value of that metric.")
    metrics: dict[str, float | None] = {}
    seconds: float
    rows: int | None = Field(None, description="Halving: the rows of its last round.")
    difference: float | None = Field(None, description="Its score minus the best candidate's.")
    interval: Interval | None = Field(None, description="The 95% interval of `difference`.")
    verdict: Literal["best", "no_clear_difference", "worse", "eliminated", "skipped", "failed"]
    error: dict[str, str] | None = Field(None, description="A failure's `code` and `message`.")


class SecondModel(BaseModel):
    """The model that a comparison is against."""

    model_id: str
    threshold: float | None = Field(description="Its own threshold, even under a what-if.")
    rows: int = Field(description="How many rows both models were measured on.")
    reason: str = Field(description="One sentence on which rows those are.")


class _Header(BaseModel):
    """The fields of `HeldOutScores` that are not arrays."""

    task: Task
    validation: ValidationSummary
    classes: list[Label] | None = None
    positive_index: int | None = None
    threshold: float | None = None
    beta: float = 1.0
    objective: dict[str, Any] | None = None
    folds: list[FoldRecord] = []
    learning_curve: list[LearningCurve] = []
    leaderboard: list[LeaderboardRow] = []
    threshold_choice: ThresholdChoice | None = None
    against: SecondModel | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class HeldOutScores:
    """Predictions for held-out rows, with one *entry* for each time that a row was held out."""

    row: Integers
    """The row's position in its dataset. Rows, repeats and folds count from 0."""
    repeat: Integers
    fold: Integers
    weight: Floats
    actual: Array
    """Class indices, or values for regression. The same holds for `predicted`.

    With an exposure, both are totals.
    """
    predicted: Array
    exposure: Floats | None = None
    lower: Floats | None = None
    """With `upper`, a prediction interval of the total, at `REPORTED_COVERAGE`."""
    upper: Floats | None = None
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
    """The served model's threshold."""
    beta: float = 1.0
    objective: dict[str, Any] | None = None
    """A regression's `name`, `params` and `reason`. They decide which metrics apply, so scores
    that are compared with each other need the same one."""
    huber_delta: float | None = None
    """Fixes the Huber loss's delta, so that folds and slices share one. Not stored."""
    pool_folds: bool = False
    """Whether to pool even folds of groups or periods, as release 0.1.0 did. Not stored."""

    folds: list[FoldRecord] = field(default_factory=list)
    """If empty, the baseline is learnt from the held-out rows."""
    learning_curve: list[LearningCurve] = field(default_factory=list)
    leaderboard: list[LeaderboardRow] = field(default_factory=list)
    threshold_choice: ThresholdChoice | None = None

    against: SecondModel | None = None
    second_predictions: dict[str, Array] = field(default_factory=dict)
    """That model's `predicted` for the same entries, and its `scores` or bounds if it has any."""

    def compared_with(self, second: "HeldOutScores", model_id: str, reason: str) -> Self:
        """Add a second model's predictions for the same entries."""
        arrays = {name: getattr(second, name) for name in _PREDICTIONS}
        against = SecondModel(
            model_id=model_id, threshold=second.threshold, rows=len(self.row), reason=reason
        )
        present = {name: array for name, array in arrays.items() if array is not None}
        return replace(self, against=against, second_predictions=present)

    def of_second_model(self) -> Self:
        """The same entries, weights and objective, with the second model's predictions."""
        arrays: dict[str, Any] = dict.fromkeys(_PREDICTIONS) | self.second_predictions
        return replace(self, against=None, second_predictions={}, **arrays)

    def fold_keys(self) -> Integers:
        """For each entry, one integer that identifies its repeat and fold."""
        return self.repeat.astype(np.intp) * (int(self.fold.max()) + 1) + self.fold

    def entries_by_key(self, keys: Integers) -> Iterator[tuple[int, Integers]]:
        """Group the entries by key, keeping their order. Keys without weight are skipped."""
        # The keys are narrowed because NumPy then uses radix sort.
        order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
        for key, entries in enumerate(np.split(order, np.cumsum(np.bincount(keys))[:-1])):
            if self.weight[entries].any():
                yield key, entries

    def take(self, entries: Integers) -> Self:
        names = (*_COLUMNS, *_OPTIONAL_COLUMNS, "scores", "groups")
        arrays = {name: getattr(self, name) for name in names}
        return replace(
            self,
            slices={name: column.take(entries) for name, column in self.slices.items()},
            second_predictions={
                name: array[entries] for name, array in self.second_predictions.items()
            },
            **{name: array[entries] for name, array in arrays.items() if array is not None},
        )

    def per_exposure(self, totals: Floats) -> Floats:
        """Turn the entries' totals into rates."""
        return totals if self.exposure is None else totals / self.exposure

    def times_exposure(self, values: Floats) -> Floats:
        return values if self.exposure is None else values * self.exposure

    def predicted_rates(self) -> Floats:
        """Rates to rank the entries by. Rounding restores the ties that the division broke."""
        if self.exposure is None:
            return self.predicted
        mantissas, exponents = np.frexp(self.predicted / self.exposure)
        return np.asarray(np.ldexp(mantissas.round(11), exponents))

    def scores_of(self, index: int) -> Floats:
        """One class's probability in each entry."""
        assert self.scores is not None
        if self.task == "multiclass":
            return self.scores[:, index]
        return self.scores if index == self.positive_index else 1 - self.scores

    def decided_at(self, threshold: float) -> Self:
        """A copy of binary scores whose labels are predicted again at another threshold."""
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
        slices = {f"slice:{name}": column.indices for name, column in self.slices.items()}
        second = {
            _SECOND_PREFIX + name: to_arrow_column(array)
            for name, array in self.second_predictions.items()
        }
        columns = self._columns() | slices | second
        table = pa.table(columns, metadata={_METADATA_KEY: json.dumps(header)})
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
        scores_name = _SCORES_COLUMNS.get(header["task"])
        names = [name for name in (*_COLUMNS, *_OPTIONAL_COLUMNS) if name in table.column_names]
        return cls(
            scores=from_arrow_column(table[scores_name]) if scores_name else None,
            second_predictions={
                name: from_arrow_column(table[_SECOND_PREFIX + name])
                for name in _PREDICTIONS
                if _SECOND_PREFIX + name in table.column_names
            },
            groups=table["group"].to_numpy() if "group" in table.column_names else None,
            slices={
                name: Slice(subgroups, table[f"slice:{name}"].to_numpy())
                for name, subgroups in header["slices"].items()
            },
            **dict(_Header.model_validate(header)),
            **{name: table[name].to_numpy() for name in names},
        )

    def _columns(self) -> dict[str, pa.Array]:
        arrays = {name: getattr(self, name) for name in (*_COLUMNS, *_OPTIONAL_COLUMNS)}
        columns = {name: pa.array(array) for name, array in arrays.items() if array is not None}
        if self.groups is not None:
            columns["group"] = pa.array(self.groups)
        if self.scores is not None:
            columns[_SCORES_COLUMNS[self.task]] = to_arrow_column(self.scores)
        return columns


def to_arrow_column(array: Array) -> pa.Array:
    """A matrix becomes a list for each row."""
    if array.ndim == 1:
        return pa.array(array)
    return pa.FixedSizeListArray.from_arrays(np.ravel(array), array.shape[1])


def from_arrow_column(column: pa.ChunkedArray) -> Array:
    """The inverse of `to_arrow_column`."""
    if not pa.types.is_fixed_size_list(column.type):
        return np.asarray(column.to_numpy())
    return np.reshape(column.combine_chunks().flatten().to_numpy(), (-1, column.type.list_size))
