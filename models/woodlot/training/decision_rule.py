"""How a learner's raw outputs become probabilities and labels, learnt from rows it never saw."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from woodlot.arrays import Floats, Integers
from woodlot.context import FitContext
from woodlot.data import TrainingSet
from woodlot.ensembles.calibration import Calibrated, Curve, Isotonic, Sigmoid, answer_from
from woodlot.evaluation import ChosenThreshold, FixedThreshold, choose_threshold
from woodlot.predictor import Predictor
from woodlot.training.held_out import Answers
from woodlot.training.pipeline import Pipeline
from woodlot.training.request import Calibration, TrainingRequest


class RawOutputs(NamedTuple):
    """A learner's own outputs for the rows that one fold held out."""

    repeat: int
    fold: int
    rows: Integers
    values: Floats


@dataclass(frozen=True, eq=False)
class DecisionRule:
    curve: Curve | None = None
    threshold: ChosenThreshold | None = None
    positive_index: int | None = None

    @property
    def cut_off(self) -> float | None:
        return None if self.threshold is None else self.threshold.value

    def around(self, predictor: Predictor) -> Predictor:
        return predictor if self.curve is None else Calibrated(predictor, self.curve)

    def answers(self, raw: RawOutputs) -> Answers:
        answer = answer_from(
            raw.values, self.curve, self.positive_index, self.cut_off, cost_sensitive=True
        )
        return Answers(raw.repeat, raw.fold, raw.rows, *answer)


def calibration_for(request: TrainingRequest, pipeline: Pipeline, data: TrainingSet) -> Calibration:
    if request.calibration != "auto":
        return request.calibration
    return "sigmoid" if pipeline.shifts_classes(data) else "none"


def needs_held_out_rows(request: TrainingRequest, pipeline: Pipeline, data: TrainingSet) -> bool:
    tunes_threshold = not isinstance(request.threshold, FixedThreshold | None)
    return tunes_threshold or calibration_for(request, pipeline, data) in ("sigmoid", "isotonic")


def learn_decision(
    request: TrainingRequest,
    pipeline: Pipeline,
    data: TrainingSet,
    held_out: Sequence[RawOutputs],
    context: FitContext,
) -> DecisionRule:
    """For a model of `data`, given held-out outputs for its rows wherever those are needed."""
    if not data.n_classes:
        return DecisionRule()
    rows = np.concatenate([np.zeros(0, np.int64), *(part.rows for part in held_out)])
    outputs = np.vstack([np.zeros((0, data.n_classes)), *(part.values for part in held_out)])
    targets, weights = data.targets[rows], data.weights[rows]

    method, curve = calibration_for(request, pipeline, data), None
    if method in ("sigmoid", "isotonic") and len(np.unique(targets)) > 1:
        curve = (Sigmoid if method == "sigmoid" else Isotonic).fit(outputs, targets, weights)
    elif method != "none":
        if method != "prior":
            message = "the rows to calibrate on were all of one class, so priors were corrected"
            context.warn("calibration_simplified", message)
        curve = Sigmoid.undoing(pipeline.class_emphasis(data, replace(context, notices=[])))
    if data.n_classes > 2:
        return DecisionRule(curve)

    def scores_of(raw: Floats) -> Floats:
        calibrated = raw if curve is None or not len(raw) else curve.predict(raw)
        return calibrated[:, data.positive_index]

    if request.threshold is None:
        threshold = ChosenThreshold(float(scores_of(np.full((1, 2), 0.5))[0]))
    else:
        is_positive = targets == data.positive_index
        threshold = choose_threshold(request.threshold, is_positive, scores_of(outputs), weights)
    return DecisionRule(curve, threshold, data.positive_index)
