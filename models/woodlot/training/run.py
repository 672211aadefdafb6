"""Carries out a plan: fit and score each fold, then settle on the model to serve."""

import dataclasses
import time
from dataclasses import dataclass

import numpy as np

from woodlot.context import FitContext
from woodlot.ensembles.tuning import LARGE_ROWS
from woodlot.errors import InputError, Notice
from woodlot.evaluation import FoldRecord, HeldOutScores, ThresholdChoice
from woodlot.explain.contributions import background_for
from woodlot.explain.permutation import averaged
from woodlot.memory import release_unused_memory
from woodlot.model import TrainedModel
from woodlot.training.decision_rule import calibration_for, needs_held_out_rows, threshold_for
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
_REFIT_CUT_SHORT = Notice(
    "time_limit_reached",
    "the fit on all rows could not finish, so the model that was last measured is served",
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
    scores = _scores(plan, served, results)
    model = _model(plan, served, results, scores.threshold)
    notices = [*plan.notices, *results.data_notices(), *context.notices]
    notices += _about_result(plan, served, scores)
    return Outcome(model, scores, list(dict.fromkeys(notices)))


def _fit_folds(
    plan: Plan, validation: Splitting, results: FoldResults, context: FitContext
) -> Fitted:
    data, request, n_folds = plan.data, plan.request, count_folds(validation)
    is_provisional = n_folds == 1 and bool(request.refit)
    length = 4 if is_provisional and _refit_is_short(plan, validation) else 1
    n_steps = n_folds * length + bool(request.refit)
    for index, fold in enumerate(validation.split(data, request.seed)):
        step = context.step(index, n_steps, fold.stage, length=length)
        training = data.take(fold.training_rows)
        served = fit_on(plan, training, dataclasses.replace(step, is_provisional=is_provisional))
        if data.features.is_streamed:
            release_unused_memory()
        results.add(served, fold, training, context)
    if request.refit:
        step = context.step(n_steps - 1, n_steps, "fitting on all rows")
        # The user's own folds serve the last choice, and their outputs the last decision.
        folds = list(validation.split(data, request.seed)) if request.compares else None
        refitted = fit_on(plan, data, step, folds, results.raw, results.fits)
        if refitted.was_cut_short:  # With fewer rounds, it would not do what the report says.
            context.notices.append(_REFIT_CUT_SHORT)
        else:
            served = _on_reported_scale(plan, refitted, results)
    step.report(1)
    return served


def _refit_is_short(plan: Plan, validation: Splitting) -> bool:
    """Tuned boosting on very many rows is only continued, which takes little of the time."""
    n_training_rows = plan.data.n_rows * (1 - getattr(validation, "test_size", 0))
    is_large = n_training_rows > LARGE_ROWS and not plan.data.in_time_order
    return is_large and all(each.learner._tunes_itself() for each in plan.pipelines)


def _on_reported_scale(plan: Plan, fit: Fitted, results: FoldResults) -> Fitted:
    """The threshold is chosen on the reported scores, so the served scores must be like them.

    They would differ with a new calibration, or where the folds chose other candidates.
    """
    is_calibrated = needs_held_out_rows(plan.request, fit.pipeline, plan.data)
    has_rivals = any(each.pipeline is not fit.pipeline for each in results.fits)
    if plan.data.n_classes != 2 or not (is_calibrated or (has_rivals and plan.request.threshold)):
        return fit
    decision = fit.decision.scoring_like(fit.held_out, results.answers)
    return dataclasses.replace(fit, decision=decision)


def _model(
    plan: Plan, served: Fitted, results: FoldResults, threshold: float | None
) -> TrainedModel:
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
        threshold=threshold,
        cost_sensitive=served.decision.cost_sensitive,
        request=request,
        choices=served.tuning.choices if served.tuning else None,
        permutation=averaged(results.permutations),
        background=background_for(predictor, plan.data, plan.schema.feature_columns),
        training_hashes=served.training_hashes,
    )


def _scores(plan: Plan, served: Fitted, results: FoldResults) -> HeldOutScores:
    """With two classes, one threshold decides the held-out rows and is served."""
    goal = plan.request.threshold
    scores = gather(
        results.answers,
        plan.outside or plan.rows,
        plan.target,
        validation=plan.validation.model_dump(exclude_none=True) | {"reason": plan.reason},
        beta=getattr(goal, "beta", 1.0),
        folds=results.records,
        learning_curve=results.curves,
        leaderboard=served.comparison.leaderboard() if served.comparison else [],
    )
    threshold, choice = served.decision.threshold, None
    if threshold is None:
        return scores
    if goal is not None:
        chosen = threshold_for(goal, scores)
        threshold = chosen.value
        choice = ThresholdChoice(goal=goal.model_dump(), met=chosen.met, shortfall=chosen.shortfall)
    return dataclasses.replace(
        scores.decided_at(threshold),
        threshold=threshold,
        threshold_choice=choice,
        folds=[each.model_copy(update={"threshold": threshold}) for each in scores.folds],
    )


def _about_result(plan: Plan, served: Fitted, scores: HeldOutScores) -> list[Notice]:
    notices = served.comparison.failures() if served.comparison else []
    if scores.threshold_choice and scores.threshold_choice.shortfall:
        notices.append(Notice("threshold_not_met", scores.threshold_choice.shortfall))
    if served.decision.curve is None and served.pipeline.shifts_classes(plan.data):
        notices.append(_SHIFTED_PROBABILITIES)
    return notices
