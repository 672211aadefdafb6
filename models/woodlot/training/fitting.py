"""Fits one model on some training rows: selects a pipeline, fits it and calibrates it.

`folds.py` does this for each fold and again for all rows. Selection and calibration use inner folds
of the given rows, so the outer fold's held-out rows influence neither. A booster that needs neither
may instead fit all folds' models at once, in `fit_together`.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from woodlot.base.arrays import Integers
from woodlot.base.context import FitContext, hit_time_limit
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.evaluation.splits import kfold, usable
from woodlot.learners.boosting.tuning import Tuning
from woodlot.learners.bootstrap import out_of_bag_outputs
from woodlot.predictor import Predictor
from woodlot.schema import Schema
from woodlot.training.decisions import (
    DecisionRule,
    FoldPredictions,
    RawOutputs,
    fit_decision_rule,
    needs_held_out_rows,
)
from woodlot.training.duplicates import hashes_to_store
from woodlot.training.pipeline import Pipeline, PipelineFit
from woodlot.training.plan import TrainingPlan
from woodlot.training.search import Comparison, cross_predict
from woodlot.training.validation import Fold, inner_folds

_OUT_OF_BAG_FOLDS = 5
_MIN_RELATIVE_FOLD_SIZE = 0.7
_TRIALS_PER_FINAL_STEP = 4


class EarlierFit(NamedTuple):
    """The pipeline and the tuning that one fold selected."""

    pipeline: Pipeline
    tuning: Tuning | None


@dataclass(frozen=True, eq=False)
class FittedModel:
    """The model of one fold, or of all rows."""

    pipeline: Pipeline
    schema: Schema
    """With its encoders fitted."""
    training_hashes: Integers | None
    predictor: Predictor
    """Uncalibrated. `decision` holds the calibrator."""
    decision: DecisionRule
    comparison: Comparison | None = None
    tuning: Tuning | None = None
    held_out: Sequence[RawOutputs] = ()
    """The outputs that the calibration was fitted on."""
    was_cut_short: bool = False
    """Whether the time limit stopped the learner."""
    n_members: int | None = None
    """How many members a forest or bagging has."""


def fit_model(
    plan: TrainingPlan,
    data: TrainingSet,
    context: FitContext,
    folds: Sequence[Fold] | None = None,
    held_out: Sequence[RawOutputs] = (),
    earlier: Sequence[EarlierFit] = (),
) -> FittedModel:
    """Fit on `data` alone. Inner `folds` and their `held_out` outputs are computed unless given.

    `earlier` describes the fits on those folds, whose tuning is then reused.
    """
    request, pipeline, comparison = plan.request, plan.pipelines[0], None
    context.report_progress(0)
    fallback = None
    if request.compares or (not held_out and needs_held_out_rows(request, pipeline, data)):
        folds = folds or inner_folds(data, context.seed)
        n_trials = len(folds) * len(plan.pipelines)
        # The final fit gets a minimum fraction of the time, however many trials there are.
        n_final = max(1, n_trials // _TRIALS_PER_FINAL_STEP)
        final_fraction = n_final / (n_trials + n_final)
        trial_context = context.step(0, n_trials + n_final, length=n_trials)
        if request.compares:
            comparison = Comparison(plan, data, folds)
            winner = comparison.run(trial_context, [each.pipeline for each in earlier])
            pipeline, held_out = winner.pipeline, winner.outputs
        else:
            held_out, fallback = _calibration_outputs(pipeline, data, folds, trial_context, context)
        # The final fit keeps its time even if the trials overran.
        deadline = time.monotonic() + (context.deadline - context.started) * final_fraction
        context = context.step(n_trials, n_trials + n_final, length=n_final)
        context = context.with_deadlines(max(context.deadline, deadline), context.hard_deadline)
    fit_context = replace(context, warnings=[])
    if fallback is not None:
        fit_context.warn_time_limit("a model was fitted without the rows that calibrate it")
    fit = fallback or pipeline.fit(data, fit_context, _tunings_of(pipeline, earlier))
    context.warnings.extend(fit_context.warnings)
    decision = fit_decision_rule(request, pipeline, data, held_out, context)
    return FittedModel(
        pipeline=pipeline,
        schema=fit.schema,
        training_hashes=hashes_to_store(data.features),
        predictor=fit.predictor,
        decision=decision,
        comparison=comparison,
        tuning=fit.tuning,
        held_out=held_out,
        was_cut_short=hit_time_limit(fit_context.warnings),
        n_members=fit.n_members,
    )


def fit_together(
    plan: TrainingPlan, folds: Sequence[Fold], context: FitContext
) -> list[FittedModel]:
    """Each fold's model, tuned on the other folds' held-out rows. Empty if time is too short."""
    context.report_progress(0)
    pipeline, fit_context = plan.pipelines[0], replace(context, warnings=[])
    splits = [(fold.training_rows, fold.held_out_rows) for fold in folds]
    fits = pipeline.tune_on_folds(plan.data, splits, fit_context)
    context.warnings.extend(fit_context.warnings)
    models = []
    for fit, fold in zip(fits, folds, strict=False):
        data = plan.data.take(fold.training_rows)
        model = FittedModel(
            pipeline=pipeline,
            schema=fit.schema,
            training_hashes=hashes_to_store(data.features),
            predictor=fit.predictor,
            decision=fit_decision_rule(plan.request, pipeline, data, (), context),
            tuning=fit.tuning,
            was_cut_short=hit_time_limit(fit_context.warnings),
        )
        models.append(model)
    return models


def _calibration_outputs(
    pipeline: Pipeline,
    data: TrainingSet,
    folds: Sequence[Fold],
    trial_context: FitContext,
    overall: FitContext,
) -> tuple[list[RawOutputs], PipelineFit | None]:
    """Out-of-fold outputs, and the last fold's fit if there is no time to fit on all rows."""
    outputs, last_fit = cross_predict(pipeline, data, folds, trial_context, trial_context.deadline)
    if len(outputs) < len(folds):
        trial_context.warn_time_limit("probabilities were calibrated on fewer folds")
    seconds_per_fit = (time.monotonic() - trial_context.started) / len(outputs)
    return outputs, last_fit if overall.seconds_left < seconds_per_fit else None


def _tunings_of(pipeline: Pipeline, earlier: Sequence[EarlierFit]) -> list[Tuning]:
    """The tunings to reuse. Small folds, such as the earliest periods, suggest too few rounds."""
    tunings = [each.tuning for each in earlier if each.pipeline is pipeline and each.tuning]
    max_rows = max((each.n_rows for each in tunings), default=0)
    return [each for each in tunings if each.n_rows >= _MIN_RELATIVE_FOLD_SIZE * max_rows]


def fit_out_of_bag(plan: TrainingPlan, context: FitContext) -> tuple[FittedModel, FoldPredictions]:
    """Fit once, and predict each row out of bag. The calibration is cross-validated on those."""
    request, data, pipeline = plan.request, plan.data, plan.pipelines[0]
    context.report_progress(0)
    schema, predictor, _, n_members = pipeline.fit(data, context)
    values = out_of_bag_outputs(pipeline.learner)
    scored = np.flatnonzero(~np.isnan(values[:, 0]))
    if not len(scored):
        message = "every row was drawn for every member; raise n_estimators or lower max_samples"
        raise InputError("invalid_validation", message)

    def decision_from(rows: Integers) -> DecisionRule:
        held_out = [RawOutputs(0, 0, rows, values[rows])]
        return fit_decision_rule(request, pipeline, data, held_out, context)

    outputs, predicted = np.empty_like(values), np.empty_like(data.targets)
    scored_data = replace(data, weights=data.weights * ~np.isnan(values[:, 0]))
    for others, rows in usable(kfold(scored_data, _OUT_OF_BAG_FOLDS, context.seed), scored_data):
        part = decision_from(others).predict(RawOutputs(0, 0, rows, values[rows]))
        outputs[rows], predicted[rows] = part.outputs, part.predicted
    predictions = FoldPredictions(0, 0, scored, outputs[scored], predicted[scored])
    hashes, decision = hashes_to_store(data.features), decision_from(scored)
    model = FittedModel(pipeline, schema, hashes, predictor, decision, n_members=n_members)
    return model, predictions
