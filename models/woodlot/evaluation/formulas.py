"""`Formula`, which computes one metric, and `EvaluationSet`, the data that it computes from.

The formulas themselves are in `confusion.py`, `areas.py`, `losses.py` and `amounts.py`.

Folds of groups or periods differ in their class rates or mean, and so do their models' outputs. On
the pooled rows, a model without any skill would beat chance just by telling the folds apart. So on
such folds, metrics that compare with chance are measured *within folds*. Counts, plain rates and
losses stay pooled.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import Any, ClassVar, TypeVar

import numpy as np

from woodlot.base.arrays import Bools, Integers
from woodlot.evaluation.curves import Ranking
from woodlot.evaluation.intervals import Estimate, FoldMean, SamplingUnits
from woodlot.evaluation.scores import HeldOutScores, Interval

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Formula(ABC):
    """How a metric's value and its 95% interval are computed. Only `estimate` is required."""

    is_per_class: ClassVar[bool] = False
    """Whether the formula also accepts a `OneVsRest`, for the classes of a multiclass report."""
    uses_only_ranks: ClassVar[bool] = False
    """Whether only the order of the scores matters. A baseline's scores then count as tied."""

    @abstractmethod
    def estimate(self, data: "EvaluationSet") -> Estimate:
        """The value with each entry's influence, from which models are compared in pairs."""

    def value(self, data: "EvaluationSet") -> float:
        """The value alone. Override this if it costs less than the estimate."""
        return self.estimate(data).value

    def interval(self, data: "EvaluationSet") -> Interval:
        """By default, a symmetric interval from the influences."""
        estimate = self.estimate(data)
        margin = data.units.margin(estimate.influence)
        return estimate.value - margin, estimate.value + margin

    @cached_property
    def within_folds(self) -> "Formula":
        """The variant that ignores differences between folds. By default, a mean over them."""
        return _MeanOverFolds(self)


class _MeanOverFolds(Formula):
    """The weighted mean of a formula over the folds in which it is defined."""

    def __init__(self, pooled: Formula) -> None:
        self._pooled = pooled

    def estimate(self, data: "EvaluationSet") -> Estimate:
        by_fold = ((entries, self._pooled.estimate(fold)) for entries, fold in data.folds)
        mean = FoldMean(
            data.held_out.weight, (pair for pair in by_fold if math.isfinite(pair[1].value))
        )
        if not mean.folds:
            return Estimate(math.nan, np.zeros(len(data.held_out.row)))
        return mean.estimate(mean.folds)


@dataclass(frozen=True, eq=False)
class EvaluationSet:
    """Held-out entries, with the intermediate results that several metrics share."""

    held_out: HeldOutScores
    units: SamplingUnits
    folds: Sequence[tuple[Integers, "EvaluationSet"]] = ()
    """Each fold's positions in `held_out`, and its own set. Empty if the folds are pooled."""
    cache: dict[object, Any] = field(default_factory=dict, kw_only=True)

    @staticmethod
    def of(held_out: HeldOutScores) -> "EvaluationSet":
        """Keep folds of groups or periods apart, and pool all other folds."""
        method, keys = held_out.validation.method, held_out.fold_keys()
        units = SamplingUnits.of(held_out)
        if held_out.pool_folds or method not in ("group", "time") or keys.min() == keys.max():
            return EvaluationSet(held_out, units)
        folds = split_by_fold(held_out)
        # If every fold has a constant target, nothing can be measured within one. Pooling is safe
        # here, because holding out a group moves the training mean away from that group's target.
        if method == "group" and not any(_target_varies(fold.held_out) for _, fold in folds):
            return EvaluationSet(held_out, units)
        return EvaluationSet(held_out, units, folds)

    @property
    def classes(self) -> list["OneVsRest"]:
        """The classes that macro averages cover: only the positive one, if the task is binary."""
        return self._classes

    def labels(self) -> tuple[Integers, Integers, int]:
        """The actual and predicted class indices, and the number of classes.

        With two classes, index 1 is the positive one.
        """
        if self.held_out.task == "binary":
            return self.classes[0].labels()
        return self.held_out.actual, self.held_out.predicted, len(self.classes)

    @cached_property
    def _classes(self) -> list["OneVsRest"]:
        positive = self.held_out.positive_index if self.held_out.task == "binary" else None
        indices = range(len(self.held_out.classes or ())) if positive is None else [positive]
        return [
            OneVsRest(
                self.held_out,
                self.units,
                [(entries, fold.classes[position]) for entries, fold in self.folds],
                index=index,
            )
            for position, index in enumerate(indices)
        ]


@dataclass(frozen=True, eq=False)
class OneVsRest(EvaluationSet):
    """An evaluation set seen as a binary problem: one class against all the others."""

    folds: Sequence[tuple[Integers, "OneVsRest"]] = ()
    index: int = field(kw_only=True)

    @property
    def classes(self) -> list["OneVsRest"]:
        return [self]

    def labels(self) -> tuple[Integers, Integers, int]:
        is_flagged = self.held_out.predicted == self.index
        return self.is_positive.view(np.int8), is_flagged.view(np.int8), 2

    @cached_property
    def is_positive(self) -> Bools:
        return np.asarray(self.held_out.actual == self.index)

    @cached_property
    def ranking(self) -> Ranking:
        """The ranking of the pooled entries."""
        scores = self.held_out.scores_of(self.index)
        return Ranking.of(scores, self.is_positive, self.held_out.weight)

    @cached_property
    def ranked_folds(self) -> FoldMean["OneVsRest"]:
        """The folds that hold both this class and another."""
        folds = ((entries, fold) for entries, fold in self.folds if fold.ranking.has_both_classes)
        return FoldMean(self.held_out.weight, folds)

    @property
    def rankings(self) -> list[tuple[float, Ranking]]:
        """The rankings that curves are averaged over, each with its fraction of the weight."""
        if not self.folds:
            return [(1.0, self.ranking)]
        return [(fraction, fold.ranking) for fraction, fold in self.ranked_folds]


def split_by_fold(held_out: HeldOutScores) -> list[tuple[Integers, EvaluationSet]]:
    """For each fold that has any weight, its positions in `held_out` and its own set."""
    held_out = replace(held_out, slices={})
    folds = []
    for _, entries in held_out.entries_by_key(held_out.fold_keys()):
        fold = held_out.take(entries)
        folds.append((entries, EvaluationSet(fold, SamplingUnits.of(fold))))
    return folds


def cached_per_set(function: _Function) -> _Function:
    """Cache a function's result in its last argument, which is an `EvaluationSet`.

    The result is then freed with the set, unlike with `functools.cache`.
    """

    @wraps(function)
    def cached(*arguments: Any) -> Any:
        *others, data = arguments
        key = (function, *others)
        if key not in data.cache:
            data.cache[key] = function(*arguments)
        return data.cache[key]

    return cached  # type: ignore[return-value]


def _target_varies(held_out: HeldOutScores) -> bool:
    targets = held_out.actual[held_out.weight > 0]
    return bool(targets.min() < targets.max())
