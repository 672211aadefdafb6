"""`train`: runs a plan, and returns the model to serve with its held-out scores.

Each fold gets a model, which scores that fold's held-out rows. The served model is then fitted on
all rows, and gets its threshold, intervals, partial dependence and reference for drift.
"""

import dataclasses
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from woodlot.base.context import FitContext
from woodlot.base.errors import InputError
from woodlot.base.warnings import WarningItem, unique_warnings, warn
from woodlot.evaluation import HeldOutScores
from woodlot.explain.contributions import background_for
from woodlot.explain.effects import PartialDependence, partial_dependence
from woodlot.explain.importances import average_importances
from woodlot.model.trained import TrainedModel
from woodlot.training.conformal import with_intervals
from woodlot.training.decisions import (
    calibration_for,
    collect_scores,
    decided_for,
    served_at,
    warn_of_shortfall,
)
from woodlot.training.fitting import FittedModel, fit_model, fit_out_of_bag
from woodlot.training.folds import FoldResults, fit_folds
from woodlot.training.objectives import (
    check_evaluation_targets,
    ranking_metric,
    settle_objectives,
    warn_of_impossible_rates,
)
from woodlot.training.pipeline import with_encoded
from woodlot.training.plan import MIN_SECONDS, TrainingPlan
from woodlot.training.reference import with_reference
from woodlot.training.validation import DatasetValidation, Fold, OutOfBagValidation

_TIME_FOR_OBJECTIVES = 10
"""Trials of objectives get one in this many parts of the time and of the progress."""
_TIME_FOR_ENCODERS = 4
_TIME_FOR_EFFECTS = 0.05
"""Partial dependence gets this fraction of the time limit, even if the fits left none."""
_TIME_FOR_INTERVALS = 0.04
"""A regression's fits leave this fraction of their time for calibrating its intervals."""
_SHIFTED_PROBABILITIES = warn(
    "shifted_probabilities",
    "probabilities follow the class frequencies after resampling or class weights, not those "
    "in the real population; leave 'calibration' at 'auto' to correct them",
)


@dataclass(frozen=True, eq=False)
class TrainingResult:
    model: TrainedModel
    scores: HeldOutScores
    warnings: list[WarningItem]
    """The plan's warnings, then those of the fits."""


def train(plan: TrainingPlan, context: FitContext) -> TrainingResult:
    """Validate and fit, with the request's seed and time limit. Folds share the remaining time.

    Planning counts against the limit, but the fits get at least half of it.
    """
    now, limit = time.monotonic(), plan.request.time_limit
    seconds = max(limit - plan.seconds, limit / 2)
    reserved = 0.0 if plan.data.n_classes else _TIME_FOR_INTERVALS
    deadline = min(context.deadline, now + seconds * (1 - reserved))
    context = dataclasses.replace(
        context, seed=plan.request.seed, deadline=deadline, started=now, warnings=[]
    )
    if not plan.target.classes:
        plan, context = _with_objectives(plan, context)
    results = FoldResults(plan, end=now + max(seconds, MIN_SECONDS))
    step = context.step(0, 1, "fitting")
    if isinstance(plan.validation, OutOfBagValidation):
        served, predictions = fit_out_of_bag(plan, step)
        results.predictions.append(predictions)
        results.add_record(plan.data, repeat=0, fold=0)
    elif isinstance(plan.validation, DatasetValidation):
        assert plan.validation_rows is not None
        served, held_out = fit_model(plan, plan.data, step), plan.validation_rows.data
        fold = Fold(0, 0, step.stage, np.arange(plan.data.n_rows), np.arange(held_out.n_rows))
        results.add(served, fold, plan.data, context)
    else:
        served = fit_folds(plan, plan.validation, results, context)
    if served.n_members and served.n_members < (asked := served.pipeline.learner.n_estimators):
        context.warn_time_limit(f"the served model got {served.n_members:,} of {asked:,} members")
    scores = _held_out_scores(plan, served, results)
    model = _trained_model(plan, served, results, scores.threshold)
    if not plan.data.n_classes:
        end = max(results.end, time.monotonic() + reserved * seconds)
        model, scores = with_intervals(plan, model, scores, context.with_deadlines(end, end))
    model = dataclasses.replace(model, dependence=_dependence(plan, model, results.end, context))
    model = with_reference(model, plan.data, scores, context.n_threads)
    warnings = [*plan.warnings, *results.data_warnings(context), *context.warnings]
    warnings += _result_warnings(plan, served, scores)
    return TrainingResult(model, scores, unique_warnings(warnings))


def _with_objectives(plan: TrainingPlan, context: FitContext) -> tuple[TrainingPlan, FitContext]:
    """The plan with its objectives settled, and the context for the rest of the job."""
    n_parts, request = _TIME_FOR_OBJECTIVES, plan.request
    step = context.step(0, n_parts, "choosing the objective")
    step.report_progress(0)
    # The fit on all rows reuses these encoders, so they get more time than the trials.
    encoding = dataclasses.replace(context.step(0, _TIME_FOR_ENCODERS), on_progress=None)
    data = with_encoded(plan.schema, plan.data, encoding)
    pipelines = settle_objectives(plan.pipelines, data, step)
    resolved: dict[str, Any] = {}
    if request.compares:
        resolved["metric"] = request.metric or ranking_metric(pipelines, plan.data)
    else:
        resolved["objective"] = pipelines[0].choice
    plan = dataclasses.replace(
        plan, pipelines=pipelines, request=request.model_copy(update=resolved)
    )
    return plan, context.step(1, n_parts, length=n_parts - 1)


def _trained_model(
    plan: TrainingPlan, served: FittedModel, results: FoldResults, threshold: float | None
) -> TrainedModel:
    request = plan.request.model_dump(mode="json")
    if plan.request.compares:
        request |= served.pipeline.resolved()
    else:
        request["calibration"] = calibration_for(plan.request, served.pipeline, plan.data)
    predictor = served.decision.wrap(served.predictor)
    try:
        predictor.check(plan.schema.category_counts, max(1, plan.data.n_classes))
    except InputError:
        message = "the fit diverged and its numbers overflowed; lower learning_rate or the weights"
        raise InputError("fit_diverged", message) from None
    data = dataclasses.replace(plan.data, features=served.schema.transform(plan.data.features))
    return TrainedModel(
        schema=served.schema,
        target=plan.target,
        predictor=predictor,
        threshold=threshold,
        cost_sensitive=served.decision.cost_sensitive,
        request=request,
        objective=_served_objective(plan, served),
        choices=served.tuning.choices if served.tuning else None,
        permutation=average_importances(results.permutations),
        background=background_for(predictor, data, plan.schema.feature_columns),
        training_hashes=served.training_hashes,
    )


def _served_objective(plan: TrainingPlan, served: FittedModel) -> dict[str, Any] | None:
    """If the candidates differ in objective, the reason also says how they were ranked."""
    objective = served.pipeline.objective
    if objective is None or all(
        each.choice in (None, served.pipeline.choice) for each in plan.pipelines
    ):
        return objective
    assert served.comparison is not None
    return objective | {"reason": f"{objective['reason']} {served.comparison.describe_ranking()}"}


def _dependence(
    plan: TrainingPlan, model: TrainedModel, end: float, context: FitContext
) -> PartialDependence:
    """The served model's partial dependence on its training rows."""
    end = max(end, time.monotonic() + _TIME_FOR_EFFECTS * max(plan.request.time_limit, MIN_SECONDS))
    data, context = plan.data, context.with_deadlines(end, end)
    features = model.schema.transform(data.features)
    return partial_dependence(
        model.predictor, model.schema, features, data.weights, data.exposures, context
    )


def _held_out_scores(
    plan: TrainingPlan, served: FittedModel, results: FoldResults
) -> HeldOutScores:
    """All folds' scores. A binary task gets one threshold, for both the report and serving."""
    goal, objective = plan.request.threshold, _served_objective(plan, served)
    scores = collect_scores(
        results.predictions,
        plan.validation_rows or plan.rows,
        plan.target,
        validation=plan.validation.model_dump(exclude_none=True) | {"reason": plan.reason},
        objective=objective,
        folds=[by_level[served.pipeline.level] for by_level in results.records],
        # A fold that selected another objective has its curve in another loss.
        learning_curve=[
            curve for of, curve in results.curves if of.choice == served.pipeline.choice
        ],
        leaderboard=served.comparison.leaderboard() if served.comparison else [],
    )
    if served.decision.threshold is None:
        return scores
    return decided_for(goal, scores) if goal else served_at(served.decision.threshold, scores)


def _result_warnings(
    plan: TrainingPlan, served: FittedModel, scores: HeldOutScores
) -> list[WarningItem]:
    warnings = served.comparison.warnings() if served.comparison else []
    warnings += warn_of_impossible_rates(scores)
    if plan.validation_rows is not None:
        warnings += check_evaluation_targets(
            served.pipeline.choice, plan.validation_rows, plan.target.name
        )
    warnings += warn_of_shortfall(scores)
    if served.decision.calibrator is None and served.pipeline.shifts_priors(plan.data):
        warnings.append(_SHIFTED_PROBABILITIES)
    return warnings
