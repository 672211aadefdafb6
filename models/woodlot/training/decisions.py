"""From a learner's raw outputs to calibrated probabilities, labels and the report's scores.

    RawOutputs --DecisionRule.predict--> FoldPredictions --collect_scores--> HeldOutScores

Calibrators and thresholds are always fitted on rows that the learner was not trained on.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers, distinct_positions
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.base.warnings import WarningItem, warn
from woodlot.evaluation import (
    ChosenThreshold,
    HeldOutScores,
    ThresholdChoice,
    ThresholdGoal,
    ValidationSummary,
    choose_threshold,
)
from woodlot.evaluation.thresholds import BestFBeta, BestNegativeFBeta
from woodlot.predictor import Predictor
from woodlot.schema import Target
from woodlot.training.pipeline import Pipeline
from woodlot.training.request import Calibration, TrainingRequest
from woodlot.training.rows import LabelledRows
from woodlot.transforms.calibration import (
    Calibrated,
    Calibrator,
    IsotonicCalibrator,
    SigmoidCalibrator,
    calibrate_and_decide,
)

_RARE_FRACTION = 1 / 3


class RawOutputs(NamedTuple):
    """A learner's uncalibrated outputs for the rows that one fold held out."""

    repeat: int
    fold: int
    rows: Integers
    values: Floats


class FoldPredictions(NamedTuple):
    """The calibrated outputs and the predictions for the rows that one fold held out."""

    repeat: int
    fold: int
    rows: Integers
    outputs: Floats
    predicted: Array
    """Class indices, or values for regression. With an exposure they are rates, like `outputs`."""


@dataclass(frozen=True, eq=False)
class DecisionRule:
    """One model's calibration, and how it picks a label if there is no threshold goal."""

    calibrator: Calibrator | None = None
    positive_index: int | None = None
    """None unless there are two classes."""
    cost_sensitive: bool = False

    @property
    def threshold(self) -> float | None:
        """0.5. With class costs it applies to the raw score, so it is calibrated like a score."""
        if self.positive_index is None:
            return None
        if self.calibrator is None or not self.cost_sensitive:
            return 0.5
        return float(self.calibrator.predict(np.full((1, 2), 0.5))[0, self.positive_index])

    def wrap(self, predictor: Predictor) -> Predictor:
        return predictor if self.calibrator is None else Calibrated(predictor, self.calibrator)

    def matching_distribution(
        self, raw: Sequence[RawOutputs], reported: Sequence[FoldPredictions]
    ) -> Self:
        """A copy whose calibrator gives `raw` the distribution of the reported scores.

        A refitted calibrator has another slope, so the same threshold would flag other rows.
        """
        outputs = np.vstack([fold.values for fold in raw])
        wanted = np.vstack([fold.outputs for fold in reported])
        return replace(self, calibrator=IsotonicCalibrator.quantile_mapping(outputs, wanted))

    def predict(self, raw: RawOutputs) -> FoldPredictions:
        decided = calibrate_and_decide(
            raw.values,
            self.calibrator,
            self.positive_index,
            self.threshold,
            cost_sensitive=self.cost_sensitive,
        )
        return FoldPredictions(raw.repeat, raw.fold, raw.rows, *decided)


def calibration_for(request: TrainingRequest, pipeline: Pipeline, data: TrainingSet) -> Calibration:
    if request.calibration != "auto":
        return request.calibration
    return "sigmoid" if pipeline.shifts_priors(data) else "none"


def needs_held_out_rows(request: TrainingRequest, pipeline: Pipeline, data: TrainingSet) -> bool:
    return calibration_for(request, pipeline, data) in ("sigmoid", "isotonic")


def fit_decision_rule(
    request: TrainingRequest,
    pipeline: Pipeline,
    data: TrainingSet,
    held_out: Sequence[RawOutputs],
    context: FitContext,
) -> DecisionRule:
    """The rule for a model of `data`. `held_out` may be empty unless `needs_held_out_rows`."""
    if not data.n_classes:
        return DecisionRule()
    rows = np.concatenate([np.zeros(0, np.int64), *(fold.rows for fold in held_out)])
    outputs = np.vstack([np.zeros((0, data.n_classes)), *(fold.values for fold in held_out)])
    targets, weights = data.targets[rows], data.weights[rows]

    method, calibrator = calibration_for(request, pipeline, data), None
    if method in ("sigmoid", "isotonic") and len(np.unique(targets)) > 1:
        calibrator = (SigmoidCalibrator if method == "sigmoid" else IsotonicCalibrator).fit(
            outputs, targets, weights
        )
    elif method != "none":
        if method != "prior":
            message = "the calibration rows were all of one class, so only priors were corrected"
            context.warn("calibration_simplified", message)
        calibrator = SigmoidCalibrator.prior_correction(
            pipeline.prior_shift(data, replace(context, warnings=[]))
        )
    positive_index = data.positive_index if data.n_classes == 2 else None
    return DecisionRule(
        calibrator, positive_index, pipeline.learner._has_class_costs(data.n_classes)
    )


def default_threshold_goal(
    data: TrainingSet, pipelines: Sequence[Pipeline]
) -> ThresholdGoal | None:
    """Maximise the F1 of a rare class, whose probability seldom reaches 0.5.

    Class costs already imply a threshold, so a learner that has them gets no goal.
    """
    if data.n_classes != 2 or all(each.learner._has_class_costs(2) for each in pipelines):
        return None
    fractions = data.class_totals() / data.weights.sum()
    if fractions.min() >= _RARE_FRACTION:
        return None
    return BestFBeta() if fractions.argmin() == data.positive_index else BestNegativeFBeta()


def threshold_for(goal: ThresholdGoal, held_out: HeldOutScores) -> ChosenThreshold:
    """The threshold that is expected to meet a goal best on new rows."""
    assert held_out.positive_index is not None
    scores = held_out.scores_of(held_out.positive_index)
    is_positive = held_out.actual == held_out.positive_index
    probabilities = None
    if goal.profits_from_luck and is_positive.any() and not is_positive.all():
        outputs = np.column_stack([1 - scores, scores]).clip(0, 1)
        calibrator = SigmoidCalibrator.fit(outputs, is_positive.astype(np.int64), held_out.weight)
        probabilities = calibrator.predict(outputs)[:, 1]
    return choose_threshold(goal, is_positive, scores, held_out.weight, probabilities)


def served_at(threshold: float, held_out: HeldOutScores) -> HeldOutScores:
    """The scores of a binary model that is served at this threshold."""
    folds = [each.model_copy(update={"threshold": threshold}) for each in held_out.folds]
    return replace(held_out.decided_at(threshold), threshold=threshold, folds=folds)


def decided_for(goal: ThresholdGoal, held_out: HeldOutScores) -> HeldOutScores:
    """The scores of a binary model whose threshold is chosen on them, to meet a goal."""
    chosen = threshold_for(goal, held_out)
    choice = ThresholdChoice(goal=goal.model_dump(), met=chosen.met, shortfall=chosen.shortfall)
    beta = getattr(goal, "beta", 1.0)
    return replace(served_at(chosen.value, held_out), threshold_choice=choice, beta=beta)


def warn_of_shortfall(held_out: HeldOutScores) -> list[WarningItem]:
    shortfall = held_out.threshold_choice and held_out.threshold_choice.shortfall
    return [warn("threshold_not_met", shortfall)] if shortfall else []


def collect_scores(
    predictions: Sequence[FoldPredictions],
    labelled: LabelledRows,
    target: Target,
    *,
    validation: dict[str, Any],
    **records: Any,
) -> HeldOutScores:
    """Concatenate the folds, sorted by repeat and then by row. `records` are further fields."""
    repeats, folds, rows, outputs, predicted = zip(*predictions, strict=True)
    sizes = [len(each) for each in rows]
    repeat = np.repeat(np.array(repeats, np.int32), sizes)
    order = np.lexsort([np.concatenate(rows), repeat])
    entries, data = np.concatenate(rows)[order], labelled.data
    scores = np.concatenate(outputs)[order] if target.classes else None
    if scores is not None and target.positive_index is not None:
        scores = np.ascontiguousarray(scores[:, target.positive_index])
    predictions_by_entry = np.concatenate(predicted)[order]
    exposures = None if data.exposures is None else data.exposures[entries]
    return HeldOutScores(
        row=labelled.positions[entries].astype(np.int64),
        repeat=repeat[order],
        fold=np.repeat(np.array(folds, np.int32), sizes)[order],
        weight=data.weights[entries],
        actual=data.targets[entries].astype(np.int64 if target.classes else float, copy=False),
        predicted=predictions_by_entry if exposures is None else predictions_by_entry * exposures,
        exposure=exposures,
        scores=scores,
        groups=None if data.groups is None else data.groups[entries],
        slices={name: column.take(entries) for name, column in labelled.slices.items()},
        task=target.task,
        validation=ValidationSummary(**validation, rows=len(distinct_positions(entries))),
        classes=target.classes,
        positive_index=target.positive_index,
        **records,
    )
