"""All that is learnt from some training rows: which pipeline, its fit, and how it decides."""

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
    Answers,
    DecisionRule,
    RawOutputs,
    learn_decision,
    needs_held_out_rows,
)
from woodlot.training.duplicates import hashes_to_store
from woodlot.training.pipeline import Pipeline, PipelineFit
from woodlot.training.plan import TrainingPlan
from woodlot.training.search import Comparison, cross_predict
from woodlot.training.validation import Fold, inner_folds

_OUT_OF_BAG_PARTS = 5
_SIMILAR_SIZE = 0.7
_TRIALS_PER_FINAL_STEP = 4


class EarlierFit(NamedTuple):
    """What one fold chose."""

    pipeline: Pipeline
    tuning: Tuning | None


@dataclass(frozen=True, eq=False)
class Fitted:
    pipeline: Pipeline
    schema: Schema
    """With its encoders fitted."""
    training_hashes: Integers | None
    predictor: Predictor
    """The learner's own, before calibration."""
    decision: DecisionRule
    comparison: Comparison | None = None
    tuning: Tuning | None = None
    held_out: Sequence[RawOutputs] = ()
    """The outputs that the calibration was fitted on."""
    was_cut_short: bool = False
    """Whether the time limit stopped the learner."""
    n_members: int | None = None
    """How many members a forest or bagging has."""


def fit_on(
    plan: TrainingPlan,
    data: TrainingSet,
    context: FitContext,
    folds: Sequence[Fold] | None = None,
    held_out: Sequence[RawOutputs] = (),
    earlier: Sequence[EarlierFit] = (),
) -> Fitted:
    """Nothing but `data` is seen. `folds` of it, and outputs on those, are made unless given.

    `earlier` are the fits on those folds, whose tuning the new fit follows.
    """
    request, pipeline, comparison = plan.request, plan.pipelines[0], None
    context.report_progress(0)
    stand_in = None
    if request.compares or (not held_out and needs_held_out_rows(request, pipeline, data)):
        folds = folds or inner_folds(data, context.seed)
        n_trials = len(folds) * len(plan.pipelines)
        # However many trials there are, the fit that is kept gets a fair share of the time.
        n_final = max(1, n_trials // _TRIALS_PER_FINAL_STEP)
        final_share = n_final / (n_trials + n_final)
        trying = context.step(0, n_trials + n_final, length=n_trials)
        if request.compares:
            comparison = Comparison(plan, data, folds)
            winner = comparison.run(trying, [each.pipeline for each in earlier])
            pipeline, held_out = winner.pipeline, winner.outputs
        else:
            held_out, stand_in = _calibration_outputs(pipeline, data, folds, trying, context)
        # It keeps that share even if the trials ran over theirs.
        deadline = time.monotonic() + (context.deadline - context.started) * final_share
        context = context.step(n_trials, n_trials + n_final, length=n_final)
        context = context.with_deadlines(max(context.deadline, deadline), context.hard_deadline)
    fitting = replace(context, warnings=[])
    if stand_in is not None:
        fitting.warn_time_limit("a model was fitted without the rows that calibrate it")
    fit = stand_in or pipeline.fit(data, fitting, _tunings_of(pipeline, earlier))
    schema, predictor, tuning, n_members = fit
    context.warnings.extend(fitting.warnings)
    was_cut = hit_time_limit(fitting.warnings)
    decision = learn_decision(request, pipeline, data, held_out, context)
    hashes = hashes_to_store(schema.transform(data.features))
    return Fitted(
        pipeline,
        schema,
        hashes,
        predictor,
        decision,
        comparison,
        tuning,
        held_out,
        was_cut,
        n_members,
    )


def _calibration_outputs(
    pipeline: Pipeline,
    data: TrainingSet,
    folds: Sequence[Fold],
    trying: FitContext,
    whole: FitContext,
) -> tuple[list[RawOutputs], PipelineFit | None]:
    """With the last fold's fit, if too little time is left for a better one."""
    outputs, last_fit = cross_predict(pipeline, data, folds, trying, trying.deadline)
    if len(outputs) < len(folds):
        trying.warn_time_limit("probabilities were calibrated on fewer folds")
    seconds_per_fit = (time.monotonic() - trying.started) / len(outputs)
    return outputs, last_fit if whole.seconds_left < seconds_per_fit else None


def _tunings_of(pipeline: Pipeline, earlier: Sequence[EarlierFit]) -> list[Tuning]:
    """The first folds in time have too few rows to say how long to boost on all of them."""
    tunings = [each.tuning for each in earlier if each.pipeline is pipeline and each.tuning]
    most_rows = max((each.n_rows for each in tunings), default=0)
    return [each for each in tunings if each.n_rows >= _SIMILAR_SIZE * most_rows]


def fit_out_of_bag(plan: TrainingPlan, context: FitContext) -> tuple[Fitted, Answers]:
    """One fit. Each part of its out-of-bag rows is calibrated by the other parts."""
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
        return learn_decision(request, pipeline, data, held_out, context)

    outputs, predicted = np.empty_like(values), np.empty_like(data.targets)
    judged = replace(data, weights=data.weights * ~np.isnan(values[:, 0]))
    for others, rows in usable(kfold(judged, _OUT_OF_BAG_PARTS, context.seed), judged):
        part = decision_from(others).answers(RawOutputs(0, 0, rows, values[rows]))
        outputs[rows], predicted[rows] = part.outputs, part.predicted
    answers = Answers(0, 0, scored, outputs[scored], predicted[scored])
    hashes, decision = hashes_to_store(schema.transform(data.features)), decision_from(scored)
    return Fitted(pipeline, schema, hashes, predictor, decision, n_members=n_members), answers
