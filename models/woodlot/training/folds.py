"""The loop over a plan's folds, what each fold adds to the report, and the refit on all rows.

Near the time limit, folds and permutation importances are dropped, and the last fold's model may be
served instead of a refit.
"""

import dataclasses
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.base.warnings import WarningItem
from woodlot.evaluation import FoldRecord, LearningCurve
from woodlot.explain.importances import (
    PermutationImportances,
    permutation_importances,
    prediction_budget,
)
from woodlot.learners.boosting.inner_folds import LARGE_ROWS
from woodlot.runtime.memory import release_unused_memory
from woodlot.training.decisions import FoldPredictions, RawOutputs, needs_held_out_rows
from woodlot.training.diagnostics import (
    warn_of_duplicates,
    warn_of_scarce_classes,
    warn_of_target_leaks,
)
from woodlot.training.fitting import EarlierFit, FittedModel, fit_model, fit_together
from woodlot.training.learning_curve import learning_curve
from woodlot.training.pipeline import Pipeline, with_encoded
from woodlot.training.plan import TrainingPlan
from woodlot.training.validation import Fold, SplitValidation, count_folds

_TIME_FOR_IMPORTANCES = 0.25
"""A fold's permutation importances may take this fraction of the remaining time."""
_REFIT_STAGE = "fitting on all rows"
_REFIT_UNFINISHED = (
    "the fit on all rows could not finish, so the model that was last measured is served"
)
_TIME_FOR_ANOTHER_FOLD = 1.75
"""As a multiple of the last fold's time: 1 for the fold, and the rest for the refit."""
_TIME_FOR_A_REFIT = 0.2
"""As a multiple of the last fold's time. With less time left, the refit is not started."""
_STEPS_BEFORE_A_SHORT_REFIT = 4
"""A holdout gets this many times the time and progress of a refit that only adds rounds."""
_FOLDS_TO_SHARE = range(5, 11)
"""With fewer, a fold sways the other folds' tuning too much. More take too much memory."""
_ROWS_TO_SHARE, _MAX_CELLS_TO_SHARE = range(500, 20_001), 2**22
"""Fewer rows are easier to overfit. A larger table takes too much memory with all folds at once."""
_STEPS_AFTER_SHARED_FOLDS = 2
"""The time that is left for evaluating the folds and for the refit, in folds."""


@dataclass
class FoldResults:
    """What the finished folds contribute to the report and to the refit."""

    plan: TrainingPlan
    end: float
    """The `time.monotonic()` after which optional work is skipped."""
    latest_fold: Fold | None = None
    raw: list[RawOutputs] = field(default_factory=list)
    predictions: list[FoldPredictions] = field(default_factory=list)
    records: list[dict[float | None, FoldRecord]] = field(default_factory=list)
    """By quantile level, because the baseline is that of the objective that wins in the end."""
    fits: list[EarlierFit] = field(default_factory=list)
    curves: list[tuple[Pipeline, LearningCurve]] = field(default_factory=list)
    permutations: list[PermutationImportances | None] = field(default_factory=list)

    def add(
        self, fitted: FittedModel, fold: Fold, training: TrainingSet, context: FitContext
    ) -> None:
        """Evaluate a fold's model on its held-out rows."""
        started = time.monotonic()
        held_out = self._evaluation_data.take(fold.held_out_rows)
        held_out = dataclasses.replace(
            held_out, features=fitted.schema.transform(held_out.features)
        )
        values = fitted.predictor.predict(held_out.features.values, context.n_threads)
        seconds_per_row = (time.monotonic() - started) / max(held_out.n_rows, 1)
        self.latest_fold = fold
        self.raw.append(RawOutputs(fold.repeat, fold.number, fold.held_out_rows, values))
        self.predictions.append(fitted.decision.predict(self.raw[-1]))
        self.fits.append(EarlierFit(fitted.pipeline, fitted.tuning))
        candidate = fitted.comparison and fitted.pipeline.candidate.model_dump(mode="json")
        self.add_record(training, repeat=fold.repeat, fold=fold.number, candidate=candidate)
        learner = fitted.pipeline.learner
        if curve := learning_curve(learner, fitted.predictor, held_out, fold.repeat, fold.number):
            self.curves.append((fitted.pipeline, curve))
        # The importances' standard errors assume that each row is held out once.
        if fold.repeat == 0:
            n_predictions = prediction_budget(training.n_rows)
            self._add_importances(fitted, held_out, n_predictions, seconds_per_row, context)

    def add_record(self, training: TrainingSet, **fields: Any) -> None:
        rates = training.as_rates()
        by_level = {each.level: each.objective for each in self.plan.pipelines}
        self.records.append(
            {level: FoldRecord.of(rates, each, **fields) for level, each in by_level.items()}
        )

    def _add_importances(
        self,
        fitted: FittedModel,
        held_out: TrainingSet,
        n_predictions: int,
        seconds_per_row: float,
        context: FitContext,
    ) -> None:
        columns = self.plan.schema.feature_columns
        seconds = seconds_per_row * min(held_out.n_rows * len(columns), n_predictions)
        if seconds > _TIME_FOR_IMPORTANCES * (self.end - time.monotonic()):
            context.warn_time_limit("permutation importances were left out of some or all folds")
            return
        importances = permutation_importances(
            fitted.decision.wrap(fitted.predictor),
            held_out.as_rates(),
            columns,
            n_predictions=n_predictions,
            objective=fitted.pipeline.choice,
            seed=context.seed,
            n_threads=context.n_threads,
        )
        self.permutations.append(importances)

    def data_warnings(self, context: FitContext) -> list[WarningItem]:
        """Warnings that the metrics may be misleading."""
        data, schema = self.plan.data, self.plan.schema
        encoded = data
        if self.plan.request.refit or time.monotonic() < self.end:  # A refit has done the work.
            encoded = with_encoded(schema, data, dataclasses.replace(context, on_progress=None))
        rows = np.concatenate([part.rows for part in self.predictions])
        return [
            *warn_of_target_leaks(data, schema, encoded.features),
            *self._duplicate_warnings(),
            *warn_of_scarce_classes(self._evaluation_data, rows),
        ]

    @property
    def _evaluation_data(self) -> TrainingSet:
        return (self.plan.validation_rows or self.plan.rows).data

    def _duplicate_warnings(self) -> list[WarningItem]:
        """`auto` validation needs no warning, because it groups any duplicates that leak."""
        if self.latest_fold is None or self.plan.validation_rows or self.plan.is_automatic:
            return []
        *_, training, held_out = self.latest_fold
        return warn_of_duplicates(self.plan.data, training, held_out)


def fit_folds(
    plan: TrainingPlan, validation: SplitValidation, results: FoldResults, context: FitContext
) -> FittedModel:
    """Add each fold to `results`, and return the model to serve."""
    if _shares_folds(plan, validation) and (
        served := _fit_shared(plan, validation, results, context)
    ):
        return served
    return _fit_in_turn(plan, validation, results, context)


def _shares_folds(plan: TrainingPlan, validation: SplitValidation) -> bool:
    """Whether the report's folds also tune the learner, so that it needs no inner folds.

    In time order they cannot, as a period's model would be tuned on later periods.
    """
    data, pipeline = plan.data, plan.pipelines[0]
    return (
        pipeline.can_tune_on_folds
        and not (plan.request.compares or needs_held_out_rows(plan.request, pipeline, data))
        and getattr(validation, "repeats", 1) == 1
        and count_folds(validation) in _FOLDS_TO_SHARE
        and not data.in_time_order
        and data.n_rows in _ROWS_TO_SHARE
        and data.n_rows * data.features.n_features <= _MAX_CELLS_TO_SHARE
    )


def _fit_shared(
    plan: TrainingPlan, validation: SplitValidation, results: FoldResults, context: FitContext
) -> FittedModel | None:
    """Fit all folds at once. None if the time limit is too short for that."""
    folds, started = list(validation.split(plan.data, plan.request.seed)), time.monotonic()
    n_steps = len(folds) + _STEPS_AFTER_SHARED_FOLDS
    step = context.step(0, n_steps, f"fitting {len(folds)} folds", length=len(folds))
    models = fit_together(plan, folds, step.with_deadlines(step.deadline, context.deadline))
    if not models:
        return None
    for model, fold in zip(models, folds, strict=True):
        results.add(model, fold, plan.data.take(fold.training_rows), context)
    fold_seconds, served = (time.monotonic() - started) / len(folds), models[-1]
    if plan.request.refit:
        step = context.step(len(folds), n_steps, _REFIT_STAGE, length=_STEPS_AFTER_SHARED_FOLDS)
        served = _refit(plan, served, [], results, fold_seconds, step)
    context.step(0, 1, step.stage).report_progress(1)
    return served


def _fit_in_turn(
    plan: TrainingPlan, validation: SplitValidation, results: FoldResults, context: FitContext
) -> FittedModel:
    data, request, n_folds = plan.data, plan.request, count_folds(validation)
    is_provisional = n_folds == 1 and bool(request.refit)
    length = (
        _STEPS_BEFORE_A_SHORT_REFIT if is_provisional and _refit_is_short(plan, validation) else 1
    )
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
        # A fold may take all the time that is left, because its model may end up being served.
        step = step.with_deadlines(step.deadline, context.deadline)
        training = data.take(fold.training_rows)
        served = fit_model(plan, training, dataclasses.replace(step, is_provisional=is_provisional))
        if data.features.is_streamed:
            release_unused_memory()
        results.add(served, fold, training, context)
        del training  # Frees its bins before the next fit makes its own.
        if request.compares:
            folds.append(fold)
        fold_seconds = time.monotonic() - started
    if (n_done := len(results.records)) < n_folds:
        context.warn_time_limit(f"the report rests on {n_done:,} of the {n_folds:,} folds")
    if request.refit:
        step = context.step(n_steps - 1, n_steps, _REFIT_STAGE)
        served = _refit(plan, served, folds, results, fold_seconds / length, step)
    step.report_progress(1)
    return served


def _refit(
    plan: TrainingPlan,
    last_fold: FittedModel,
    folds: list[Fold],
    results: FoldResults,
    fold_seconds: float,
    context: FitContext,
) -> FittedModel:
    """Refit on all rows. If the time limit stops that early, return the last fold's model."""
    seconds_left = results.end - time.monotonic()
    if seconds_left > _TIME_FOR_A_REFIT * fold_seconds:
        # The outer folds are reused to select the candidate, and their outputs to calibrate it.
        fit = fit_model(plan, plan.data, context, folds or None, results.raw, results.fits)
        # Fewer rounds shift a model's scores, but an average of fewer members is only noisier.
        has_half = fit.n_members and 2 * fit.n_members > (last_fold.n_members or 0)
        if not fit.was_cut_short or (has_half and 2 * seconds_left > fold_seconds):
            if last_fold.was_cut_short and not fit.was_cut_short:
                context.warn_time_limit("the report measured models that were cut short")
            return _on_reported_scale(plan, fit, results)
    context.warn_time_limit(_REFIT_UNFINISHED)
    return last_fold


def _refit_is_short(plan: TrainingPlan, validation: SplitValidation) -> bool:
    """On a large table, the refit of a tuned booster only adds rounds to the holdout's model."""
    n_training_rows = plan.data.n_rows * (1 - getattr(validation, "test_size", 0))
    is_large = n_training_rows > LARGE_ROWS and not plan.data.in_time_order
    return is_large and all(each.learner._tunes_itself() for each in plan.pipelines)


def _on_reported_scale(plan: TrainingPlan, fit: FittedModel, results: FoldResults) -> FittedModel:
    """Map the refit's scores onto the reported ones, on which the threshold is chosen.

    The scales differ if the calibrator was refitted, or if some folds selected other candidates.
    """
    is_calibrated = needs_held_out_rows(plan.request, fit.pipeline, plan.data)
    folds_disagree = any(each.pipeline is not fit.pipeline for each in results.fits)
    if plan.data.n_classes != 2 or not (
        is_calibrated or (folds_disagree and plan.request.threshold)
    ):
        return fit
    decision = fit.decision.matching_distribution(fit.held_out, results.predictions)
    return dataclasses.replace(fit, decision=decision)
