"""Carries out a plan: fit and score each fold, then settle on the model to serve."""

import dataclasses
import time
from dataclasses import dataclass

import numpy as np

from woodlot.base.errors import InputError
from woodlot.base.warnings import (
    WarningItem,
    unique_warnings,
    warn,
)
from woodlot.context import FitContext
from woodlot.ensembles.tuning import LARGE_ROWS
from woodlot.evaluation import FoldRecord, HeldOutScores, ThresholdChoice
from woodlot.explain.contributions import background_for
from woodlot.explain.importances import average_importances
from woodlot.memory import release_unused_memory
from woodlot.model.trained import TrainedModel
from woodlot.training.decision_rule import calibration_for, needs_held_out_rows, threshold_for
from woodlot.training.fitting import Fitted, fit_on, fit_out_of_bag
from woodlot.training.fold_results import FoldResults
from woodlot.training.held_out import gather
from woodlot.training.plan import LEAST_SECONDS, Plan
from woodlot.training.validation import (
    DatasetValidation,
    Fold,
    OutOfBagValidation,
    Splitting,
    count_folds,
)

_SHIFTED_PROBABILITIES = warn(
    "shifted_probabilities",
    "probabilities follow the classes' shares after resampling or class weights, not their shares "
    "in the real population; leave 'calibration' at 'auto' to correct them",
)
_REFIT_CUT_SHORT = (
    "the fit on all rows could not finish, so the model that was last measured is served"
)
_TIME_FOR_ANOTHER_FOLD = 1.75
"""In folds: one for the fold, and the rest for the fit on all rows, which has less to do."""
_TIME_FOR_A_REFIT = 0.2
"""In folds. With less, the fit on all rows is not begun."""


@dataclass(frozen=True, eq=False)
class Outcome:
    model: TrainedModel
    scores: HeldOutScores
    warnings: list[WarningItem]
    """The plan's warnings, then those of the fits."""


def train(plan: Plan, context: FitContext) -> Outcome:
    """The seed and the time limit are the request's. Each fold gets a share of the time left.

    Planning counts against the limit, but the fits get at least half of it.
    """
    now, limit = time.monotonic(), plan.request.time_limit
    seconds = max(limit - plan.seconds, limit / 2)
    deadline = min(context.deadline, now + seconds)
    context = dataclasses.replace(
        context, seed=plan.request.seed, deadline=deadline, started=now, warnings=[]
    )
    results = FoldResults(plan, end=now + max(seconds, LEAST_SECONDS))
    whole = context.step(0, 1, "fitting")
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
    if served.n_members and served.n_members < (asked := served.pipeline.learner.n_estimators):
        context.warn_of_time(f"the served model got {served.n_members:,} of {asked:,} members")
    scores = _scores(plan, served, results)
    model = _model(plan, served, results, scores.threshold)
    warnings = [*plan.warnings, *results.data_warnings(), *context.warnings]
    warnings += _about_result(plan, served, scores)
    return Outcome(model, scores, unique_warnings(warnings))


def _fit_folds(
    plan: Plan, validation: Splitting, results: FoldResults, context: FitContext
) -> Fitted:
    data, request, n_folds = plan.data, plan.request, count_folds(validation)
    is_provisional = n_folds == 1 and bool(request.refit)
    length = 4 if is_provisional and _refit_is_short(plan, validation) else 1
    n_steps = n_folds * length + bool(request.refit)
    folds, fold_seconds = list[Fold](), 0.0
    for index, fold in enumerate(validation.split(data, request.seed)):
        started = time.monotonic()
        if index and started + _TIME_FOR_ANOTHER_FOLD * fold_seconds > results.end:
            if not data.in_time_order:
                break
            if index < n_folds - 1:  # The last period is kept, as its model has the most rows.
                continue
        step = context.step(index, n_steps, fold.stage, length=length)
        # A fold may take all the time that is left, since its model can be the one to serve.
        step = step.with_deadlines(step.deadline, context.deadline)
        training = data.take(fold.training_rows)
        served = fit_on(plan, training, dataclasses.replace(step, is_provisional=is_provisional))
        if data.features.is_streamed:
            release_unused_memory()
        results.add(served, fold, training, context)
        folds += [fold] if request.compares else []
        fold_seconds = time.monotonic() - started
    if (n_done := len(results.records)) < n_folds:
        context.warn_of_time(f"the report rests on {n_done:,} of the {n_folds:,} folds")
    if request.refit:
        step = context.step(n_steps - 1, n_steps, "fitting on all rows")
        served = _refitted(plan, served, folds, results, fold_seconds / length, step)
    step.report(1)
    return served


def _refitted(
    plan: Plan,
    measured: Fitted,
    folds: list[Fold],
    results: FoldResults,
    fold_seconds: float,
    context: FitContext,
) -> Fitted:
    """The model of all rows, unless the time limit leaves it unlike the ones in the report."""
    seconds_left = results.end - time.monotonic()
    if seconds_left > _TIME_FOR_A_REFIT * fold_seconds:
        # The user's own folds serve the last choice, and their outputs the last decision.
        fit = fit_on(plan, plan.data, context, folds or None, results.raw, results.fits)
        # Fewer rounds shift a model's scores, but an average of fewer members is only noisier.
        has_half = fit.n_members and 2 * fit.n_members > (measured.n_members or 0)
        if not fit.was_cut_short or (has_half and 2 * seconds_left > fold_seconds):
            if measured.was_cut_short and not fit.was_cut_short:
                context.warn_of_time("the report measured models that were cut short")
            return _on_reported_scale(plan, fit, results)
    context.warn_of_time(_REFIT_CUT_SHORT)
    return measured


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
        permutation=average_importances(results.permutations),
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


def _about_result(plan: Plan, served: Fitted, scores: HeldOutScores) -> list[WarningItem]:
    warnings = served.comparison.failures() if served.comparison else []
    if scores.threshold_choice and scores.threshold_choice.shortfall:
        warnings.append(warn("threshold_not_met", scores.threshold_choice.shortfall))
    if served.decision.curve is None and served.pipeline.shifts_classes(plan.data):
        warnings.append(_SHIFTED_PROBABILITIES)
    return warnings
