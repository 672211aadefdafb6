"""Carries out a plan: fit and score each fold, then settle on the model to serve."""

import dataclasses
import time
from dataclasses import dataclass

import numpy as np

from woodlot.context import FitContext
from woodlot.errors import InputError, Notice
from woodlot.evaluation import FoldRecord, HeldOutScores, ThresholdChoice
from woodlot.explain.contributions import background_for
from woodlot.explain.permutation import averaged
from woodlot.memory import release_unused_memory
from woodlot.model import TrainedModel
from woodlot.training import score_warnings
from woodlot.training.decision_rule import calibration_for
from woodlot.training.fitting import Fitted, fit_on, fit_out_of_bag
from woodlot.training.fold_results import FoldResults
from woodlot.training.held_out import gather
from woodlot.training.plan import Plan
from woodlot.training.validation import (
    DatasetValidation,
    Fold,
    OutOfBagValidation,
    Splitting,
    count_folds,
)

_SHIFTED_PROBABILITIES = Notice(
    "shifted_probabilities",
    "probabilities follow the classes' shares after resampling or class weights, not their shares "
    "in the real population; leave 'calibration' at 'auto' to correct them",
)


@dataclass(frozen=True, eq=False)
class Outcome:
    model: TrainedModel
    scores: HeldOutScores
    notices: list[Notice]
    """The plan's notices, then those of the fits."""


def train(plan: Plan, context: FitContext) -> Outcome:
    """The seed and the time limit are the request's. Each fold gets a share of the time left."""
    deadline = min(context.deadline, time.monotonic() + plan.request.time_limit)
    context = dataclasses.replace(context, seed=plan.request.seed, deadline=deadline, notices=[])
    results, whole = FoldResults(plan), context.step(0, 1, "fitting")
    if isinstance(plan.validation, OutOfBagValidation):
        served, answers = fit_out_of_bag(plan, whole)
        results.answers.append(answers)
        results.records.append(FoldRecord.of(plan.data, repeat=0, fold=0))
    elif isinstance(plan.validation, DatasetValidation):
        assert plan.outside is not None
        served, held_out = fit_on(plan, plan.data, whole), plan.outside.data
        fold = Fold(0, 0, whole.stage, np.arange(plan.data.n_rows), np.arange(held_out.n_rows))
        results.add(served, fold, plan.data, context)
    else:
        served = _fit_folds(plan, plan.validation, results, context)
    model, scores = _model(plan, served, results), _scores(plan, served, results)
    notices = [*plan.notices, *results.data_notices(), *context.notices]
    notices += _about_result(plan, served, scores)
    return Outcome(model, scores, list(dict.fromkeys(notices)))


def _fit_folds(
    plan: Plan, validation: Splitting, results: FoldResults, context: FitContext
) -> Fitted:
    data, request, n_folds = plan.data, plan.request, count_folds(validation)
    n_steps = n_folds + bool(request.refit)
    for index, fold in enumerate(validation.split(data, request.seed)):
        step, training = context.step(index, n_steps, fold.stage), data.take(fold.training_rows)
        served = fit_on(plan, training, step)
        if data.features.is_streamed:
            release_unused_memory()
        results.add(served, fold, training, context)
    if request.refit:
        step = context.step(n_folds, n_steps, "fitting on all rows")
        # The user's own folds serve the last choice, and their outputs the last decision.
        folds = list(validation.split(data, request.seed)) if request.compares else None
        served = fit_on(plan, data, step, folds, results.raw, results.winners)
    step.report(1)
    return served


def _model(plan: Plan, served: Fitted, results: FoldResults) -> TrainedModel:
    request = plan.request.model_dump(mode="json") | served.pipeline.resolved()
    if not plan.request.compares:
        request["calibration"] = calibration_for(plan.request, served.pipeline, plan.data)
    predictor = served.decision.around(served.predictor)
    try:
        predictor.check(plan.schema.category_counts, max(1, plan.data.n_classes))
    except InputError:
        message = (
            "the fit ran away to numbers too large to hold; lower learning_rate or the weights"
        )
        raise InputError("fit_diverged", message) from None
    return TrainedModel(
        schema=plan.schema,
        target=plan.target,
        predictor=predictor,
        threshold=served.decision.cut_off,
        cost_sensitive=True,
        request=request,
        choices=served.choices,
        permutation=averaged(results.permutations),
        background=background_for(predictor, plan.data, plan.schema.feature_columns),
    )


def _scores(plan: Plan, served: Fitted, results: FoldResults) -> HeldOutScores:
    goal, chosen = plan.request.threshold, served.decision.threshold
    scores = gather(
        results.answers,
        plan.outside or plan.rows,
        plan.target,
        validation=plan.validation.model_dump(exclude_none=True),
        threshold=served.decision.cut_off,
        beta=getattr(goal, "beta", 1.0),
        folds=results.records,
        learning_curve=results.curves,
        leaderboard=served.comparison.leaderboard() if served.comparison else [],
    )
    if goal is None or chosen is None:
        return scores
    shortfall = chosen.shortfall or score_warnings.held_out_shortfall(goal, scores)
    choice = ThresholdChoice(goal=goal.model_dump(), met=shortfall is None, shortfall=shortfall)
    return dataclasses.replace(scores, threshold_choice=choice)


def _about_result(plan: Plan, served: Fitted, scores: HeldOutScores) -> list[Notice]:
    notices = served.comparison.failures() if served.comparison else []
    if scores.threshold_choice and scores.threshold_choice.shortfall:
        notices.append(Notice("threshold_not_met", scores.threshold_choice.shortfall))
    notices += score_warnings.unstable_threshold(plan.request.threshold, scores)
    notices += score_warnings.differing_folds(scores)
    if served.decision.curve is None and served.pipeline.shifts_classes(plan.data):
        notices.append(_SHIFTED_PROBABILITIES)
    return notices
