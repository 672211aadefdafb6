"""Model selection: cross-validates pipelines on the same folds, and picks the best.

It runs again inside each outer fold (nested cross-validation), so the reported metrics are not
inflated by the selection.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from woodlot.base.context import FitContext, hit_time_limit
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.warnings import WarningItem, warn
from woodlot.evaluation import (
    HeldOutScores,
    LeaderboardRow,
    comparable_values,
    default_metric,
    metric_direction,
    metric_value,
    paired_difference,
)
from woodlot.evaluation.splits import holdout
from woodlot.training.decisions import RawOutputs, collect_scores, fit_decision_rule, threshold_for
from woodlot.training.objectives import ranking_objective
from woodlot.training.pipeline import Pipeline, PipelineFit
from woodlot.training.plan import TrainingPlan
from woodlot.training.rows import LabelledRows
from woodlot.training.validation import Fold

_MAX_KEPT_CELLS = 2**24
_HALVING_FACTOR = 3
_MIN_ROWS = 60
_MIN_CLASS_ROWS = 8


@dataclass(eq=False)
class Trial:
    """One pipeline's result in the last round that it finished."""

    pipeline: Pipeline
    outputs: list[RawOutputs] = field(default_factory=list)
    score: float | None = None
    round: int = -1
    n_rows: int = 0
    seconds: float = 0.0
    error: InputError | None = None


def cross_predict(
    pipeline: Pipeline,
    data: TrainingSet,
    folds: Sequence[Fold],
    context: FitContext,
    end: float,
    kept: dict[int, TrainingSet] | None = None,
) -> tuple[list[RawOutputs], PipelineFit]:
    """Each fold's held-out outputs, and the last fit. No further fold is started after `end`.

    The folds' training rows are left in `kept` as far as memory allows, so that later calls reuse
    their fitted encoders.
    """
    outputs: list[RawOutputs] = []
    for index, fold in enumerate(folds):
        if outputs and time.monotonic() >= end:
            break
        # The final fit repeats these fits' warnings, so only time-limit warnings are kept.
        step = replace(context.step(index, len(folds)), warnings=[])
        step.report_progress(0)
        training = (kept or {}).get(index) or data.take(fold.training_rows)
        has_room = (index + 1) * data.n_rows * data.features.n_features <= _MAX_KEPT_CELLS
        if kept is not None and pipeline.schema.is_stateful and has_room:
            kept[index] = training
        fit = pipeline.fit(training, step)
        held_out = fit.schema.transform(data.features.take(fold.held_out_rows))
        values = fit.predictor.predict(held_out.values, context.n_threads)
        outputs.append(RawOutputs(fold.repeat, fold.number, fold.held_out_rows, values))
        context.warnings.extend(each for each in step.warnings if hit_time_limit([each]))
    return outputs, fit


class Comparison:
    """A comparison of a plan's pipelines. Successive halving has several rounds, others one."""

    def __init__(self, plan: TrainingPlan, data: TrainingSet, folds: Sequence[Fold]) -> None:
        self._plan, self._data, self._folds = plan, data, folds
        self._objective = ranking_objective(plan.pipelines, plan.request.metric)
        self._metric = plan.request.metric or default_metric(plan.target.task, self._objective)
        self._undefined_metric: str | None = None
        self._trials = [Trial(pipeline) for pipeline in plan.pipelines]
        self._is_halving = (
            plan.request.search is not None and plan.request.search.method == "halving"
        )

    def run(self, context: FitContext, favourites: Sequence[Pipeline] = ()) -> Trial:
        """Return the best trial. `favourites` run first, so that a time limit cannot skip all."""
        fractions, favoured = self._row_fractions(), {id(pipeline) for pipeline in favourites}
        # The latest favourite runs first, because it beat the earlier ones in its own fold.
        trials = [trial for trial in reversed(self._trials) if id(trial.pipeline) in favoured]
        trials += [trial for trial in self._trials if id(trial.pipeline) not in favoured]
        for round, fraction in enumerate(fractions):
            folds = [self._subsampled(fold, fraction, context.seed) for fold in self._folds]
            self._run_round(
                trials, round, folds, context.step(round, len(fractions)), context.deadline
            )
            self._replace_undefined_metric()
            finished = [trial for trial in self._ranked() if trial.round == round]
            trials = finished[: math.ceil(len(finished) / _HALVING_FACTOR)]
        winner = self._ranked()[0]
        if winner.error is not None:
            raise InputError(
                winner.error.code, f"every candidate failed; the first: {winner.error}"
            )
        return winner

    def leaderboard(self) -> list[LeaderboardRow]:
        """One row for each candidate, best first."""
        ranked = self._ranked()
        best = self._scores(ranked[0])
        return [self._leaderboard_row(trial, ranked[0], best) for trial in ranked]

    def describe_ranking(self) -> str:
        """A sentence on the metric, for candidates whose objectives differ."""
        metric, objective = self._metric, self._objective
        if objective is not None and metric.startswith(("deviance", "pinball")):
            params = "".join(f", {name} {value:g}" for name, value in objective["params"].items())
            metric += f" ({objective['name']}{params})"
        return f"The candidates differ in objective, and were all ranked by {metric}."

    def warnings(self) -> list[WarningItem]:
        found = []
        if failed := sum(trial.error is not None for trial in self._trials):
            message = f"{failed} of {len(self._trials)} candidates failed; the leaderboard says why"
            found.append(warn("candidate_failed", message))
        if self._undefined_metric:
            message = (
                f"{self._undefined_metric} was undefined for every candidate, so they were ranked "
                f"by {self._metric}"
            )
            found.append(warn("parameter_unused", message))
        return found

    def _replace_undefined_metric(self) -> None:
        """If no trial has a score, rank by a loss. Otherwise the first listed would always win."""
        finished = [trial for trial in self._trials if trial.outputs]
        loss = "log_loss" if self._data.n_classes else "rmse"
        if finished and self._metric != loss and all(trial.score is None for trial in finished):
            self._undefined_metric, self._metric = self._metric, loss
            for trial in finished:
                trial.score = metric_value(self._scores(trial), loss)

    def _run_round(
        self, trials: list[Trial], round: int, folds: list[Fold], context: FitContext, end: float
    ) -> None:
        """The trials divide the time equally, but each may run until `end` to finish its folds."""
        kept: dict[int, TrainingSet] = {}
        for index, trial in enumerate(trials):
            has_result = any(each.outputs for each in self._trials)
            if has_result and (context.out_of_time if index else time.monotonic() >= end):
                _warn_of_time(context)
                return
            step, started = context.step(index, len(trials)), time.monotonic()
            try:
                trial.pipeline.check_data(self._data)
                outputs, _ = cross_predict(trial.pipeline, self._data, folds, step, end, kept)
            except InputError as error:
                trial.error, trial.outputs, trial.round = error, [], -1
                continue
            finally:
                trial.seconds += time.monotonic() - started
            if len(outputs) < len(folds):
                _warn_of_time(context)
                if has_result:
                    return
            trial.outputs, trial.round = outputs, round
            trial.n_rows = max(len(fold.training_rows) for fold in folds)
            trial.score = metric_value(self._scores(trial), self._metric)

    def _scores(self, trial: Trial) -> HeldOutScores:
        """A trial's scores, calibrated and thresholded as those of the served model would be."""
        request, data = self._plan.request, self._data
        context = FitContext(seed=request.seed)
        decision = fit_decision_rule(request, trial.pipeline, data, trial.outputs, context)
        scores = collect_scores(
            [decision.predict(raw) for raw in trial.outputs],
            LabelledRows(data, np.arange(data.n_rows)),
            self._plan.target,
            validation={"method": self._plan.validation.method},
            beta=getattr(request.threshold, "beta", 1.0),
            objective=self._objective,
        )
        if request.threshold is None:
            return scores
        return scores.decided_at(threshold_for(request.threshold, scores).value)

    def _ranked(self) -> list[Trial]:
        """Ties go to the candidate that was listed first."""
        sign = metric_direction(self._metric)

        def sort_key(trial: Trial) -> tuple[bool, int, float]:
            gain = -math.inf if trial.score is None else sign * trial.score
            return trial.error is not None, -trial.round, -gain

        return sorted(self._trials, key=sort_key)

    def _row_fractions(self) -> list[float]:
        """The fraction of each fold's training rows that each round uses. The last uses all."""
        if not self._is_halving:
            return [1.0]
        sizes = [len(self._folds[0].training_rows) / _MIN_ROWS, len(self._trials) / 2]
        if self._data.n_classes:
            sizes.append(np.sort(self._data.class_sizes())[-2] / _MIN_CLASS_ROWS)
        n_halvings = int(math.log(max(min(sizes), 1), _HALVING_FACTOR))
        return [_HALVING_FACTOR**-n for n in range(n_halvings, -1, -1)]

    def _subsampled(self, fold: Fold, fraction: float, seed: int) -> Fold:
        if fraction == 1:
            return fold
        weights = np.zeros(self._data.n_rows)
        weights[fold.training_rows] = 1.0
        _, drawn = holdout(replace(self._data, weights=weights), fraction, seed)
        return fold._replace(training_rows=drawn) if len(drawn) else fold

    def _leaderboard_row(self, trial: Trial, winner: Trial, best: HeldOutScores) -> LeaderboardRow:
        row = LeaderboardRow(
            candidate=trial.pipeline.candidate.model_dump(mode="json"),
            metric=self._metric,
            seconds=round(trial.seconds, 3),
            verdict="skipped",
        )
        if trial.error is not None:
            row.verdict = "failed"
            row.error = {"code": trial.error.code, "message": trial.error.message}
        if not trial.outputs:
            return row
        scores = best if trial is winner else self._scores(trial)
        row.score, row.metrics = trial.score, comparable_values(scores)
        row.rows = trial.n_rows if self._is_halving else None
        if trial is winner:
            row.verdict, row.difference, row.interval = "best", 0.0, (0.0, 0.0)
        elif trial.round < winner.round:
            row.verdict = "eliminated"
        elif self._metric.startswith("deviance") and trial.score is None:
            row.verdict = "worse"  # It predicted an impossible value, so its deviance is infinite.
        else:
            row.verdict = "no_clear_difference"
            if paired := paired_difference(scores, best, self._metric):
                row.difference, row.interval = paired[0], paired[1:]
                if not paired[1] <= 0 <= paired[2]:
                    row.verdict = "worse"
        return row


def _warn_of_time(context: FitContext) -> None:
    context.warn_time_limit(
        "some candidates were left untried, so the folds behind the report may have chosen worse "
        "than the served model did ('per_fold' shows each choice)"
    )
