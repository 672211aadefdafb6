"""Calibrates a regression model's prediction intervals on its held-out scores.

The held-out rows are split again into parts, by group or in time order if they have one. Each part
gets its scales, its conformity scores and the report's bounds from other parts. Only a few
numbers, such as the scale's powers and the number of rounds, are fitted on all parts.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Self

import numpy as np

from woodlot.base.arrays import Floats, Integers, positions_of
from woodlot.base.context import FitContext, hit_time_limit
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.evaluation.scores import REPORTED_COVERAGE, HeldOutScores
from woodlot.evaluation.splits import Split, kfold
from woodlot.learners.boosting.rounds import boost
from woodlot.learners.boosting.second_order import RANDOMISED, SecondOrderRun
from woodlot.model.trained import TrainedModel
from woodlot.objectives import default_objective
from woodlot.predictor import BLOCK_CELLS
from woodlot.runtime.threads import spans
from woodlot.training.pipeline import with_encoded
from woodlot.training.plan import TrainingPlan
from woodlot.transforms.conformal import (
    MAX_ROWS,
    Conformal,
    ErrorScale,
    NestedIntervals,
    Residuals,
    effective_rows,
)
from woodlot.trees.ensemble import TreeEnsemble

_N_PARTS = 4
_MIN_ROWS_TO_ADAPT = 50
_MAX_FEATURES = 40
_PRESET = replace(
    RANDOMISED,
    learning_rate=0.12,
    max_depth=4,
    max_bins=32,
    max_candidates=4,
    min_child_weight=20,
    reg_lambda=30,
)
_MAX_ROUNDS, _PATIENCE = 120, 10
_SMALL_ERROR = 0.3
"""This fraction of the mean error is added before a logarithm, so that tiny errors count little."""
_POWERS = [tenths / 10 for tenths in range(5, 21)]


def with_intervals(
    plan: TrainingPlan, model: TrainedModel, scores: HeldOutScores, context: FitContext
) -> tuple[TrainedModel, HeldOutScores]:
    """The model with its calibration, and the scores with their cross-fitted bounds.

    Without the time to read the features, the widths follow only the prediction and the exposure.
    """
    held_out = plan.validation_rows or plan.rows
    non_negative = bool(min(plan.data.targets.min(), scores.actual.min()) >= 0)
    data, rows = held_out.data, held_out.positions.searchsorted(scores.row)
    sample = _Sample.of(scores, None if data.times is None else data.times[rows], context.seed)
    importances = model.predictor.importances(data.features.n_features)
    columns = np.sort(np.argsort(-importances, kind="stable")[:_MAX_FEATURES])
    features, is_late = None, context.out_of_time
    if sample.can_adapt and not is_late:
        data = _with_text_scores(plan, model, data, context)
        started = time.monotonic()
        values = np.vstack(list(_read(data.features, rows[sample.entries], columns)))
        # The report's bounds need the table to be read once more.
        if not (is_late := context.seconds_left < time.monotonic() - started):
            features = FeatureMatrix(values, data.features.category_counts[columns])
    if features is None:
        columns = columns[:0]
    fit_context = replace(context, warnings=[], on_progress=None)
    whole, by_part = sample.calibrate(features, fit_context, non_negative=non_negative)
    if sample.can_adapt and (is_late or hit_time_limit(fit_context.warnings)):
        context.warn_time_limit("prediction intervals were adapted less closely to each row")
    served = replace(whole, scale=replace(whole.scale, features=columns))
    model = replace(model, conformal=served)
    if not served.supports(REPORTED_COVERAGE):
        return model, scores

    (lower, upper), start = np.empty((2, len(rows))), 0
    rates = scores.per_exposure(scores.predicted)
    for values in _read(data.features, rows, columns):
        parts = sample.parts[start : start + len(values)]
        for part in np.unique(parts).tolist():
            entries = start + np.flatnonzero(parts == part)
            exposures = None if scores.exposure is None else scores.exposure[entries]
            lower[entries], upper[entries] = by_part.get(part, whole).bounds(
                values[parts == part], rates[entries], exposures, REPORTED_COVERAGE
            )
        start += len(values)
    # A total that went through a rate may differ in its last bit.
    lower, upper = np.minimum(lower, scores.predicted), np.maximum(upper, scores.predicted)
    return model, replace(scores, lower=lower, upper=upper)


def calibrate_without_features(scores: HeldOutScores) -> Conformal:
    """For a model of release 0.1.0, whose stored scores may be all that is left of its rows."""
    sample, non_negative = _Sample.of(scores, None, seed=0), bool(scores.actual.min() >= 0)
    return sample.calibrate(None, FitContext(), non_negative=non_negative)[0]


def _with_text_scores(
    plan: TrainingPlan, model: TrainedModel, held_out: TrainingSet, context: FitContext
) -> TrainingSet:
    """Text is scored as in a new row. The served encoder has seen each training row's target."""
    if plan.validation_rows is None:
        return with_encoded(plan.schema, held_out, replace(context, on_progress=None))
    return replace(held_out, features=model.schema.transform(held_out.features))


def _read(features: FeatureMatrix, rows: Integers, columns: Integers) -> Iterator[Floats]:
    """Yield some features of `rows` in blocks. Each ascending run is one pass over a stream."""
    for run in np.split(rows, np.flatnonzero(rows[1:] <= rows[:-1]) + 1):
        if features.is_streamed and len(columns):
            yield from features.values.subset(run).map(itemgetter((slice(None), columns)))
            continue
        for block in spans(len(run), BLOCK_CELLS // _MAX_FEATURES):
            at = run[block]
            yield features.values[np.ix_(at, columns)] if len(columns) else np.empty((len(at), 0))


def _assign_parts(
    scores: HeldOutScores, times: Integers | None, seed: int
) -> tuple[Integers, bool]:
    """Each entry's part, and whether the parts are periods. A row's repeats share a part."""
    first = slice(int(np.count_nonzero(scores.repeat == 0)))
    rows = TrainingSet(
        FeatureMatrix.without_columns(first.stop),
        scores.actual[first],
        scores.weight[first],
        n_classes=0,
        groups=None if scores.groups is None else scores.groups[first],
        times=None if times is None else times[first],
    )
    parts = np.zeros(first.stop, np.int8)
    # In time order the earliest period is never held out, and stays part 0.
    for part, (_, held_out) in enumerate(kfold(rows, _N_PARTS - rows.in_time_order, seed), 1):
        parts[held_out] = part
    return parts[scores.row[first].searchsorted(scores.row)], rows.in_time_order and not parts.all()


def _winsorised(errors: Floats) -> Floats:
    """Cap the largest 1%, so that one wild target cannot set the scale of all rows."""
    cap = np.quantile(errors, 0.99, method="lower")
    return errors.clip(max=cap) if cap else errors


@dataclass(frozen=True, eq=False)
class _Sample:
    """The entries that calibrate. They are of the first repeat, since the others add no rows."""

    entries: Integers
    scores: HeldOutScores
    splits: dict[int, Split]
    """For each part, the rows that it learns from, and its own."""
    parts: Integers
    """The part of every entry, sampled or not."""
    in_time_order: bool

    @classmethod
    def of(cls, scores: HeldOutScores, times: Integers | None, seed: int) -> Self:
        all_parts, in_order = _assign_parts(scores, times, seed)
        entries = positions_of((scores.repeat == 0) & (scores.weight > 0))
        if len(entries) > MAX_ROWS:
            entries = np.sort(np.random.default_rng(seed).choice(entries, MAX_ROWS, replace=False))
        parts, splits = all_parts[entries], dict[int, Split]()
        for part in np.unique(parts).tolist():
            # A period learns from earlier ones. The first has only later ones.
            others = parts < part if in_order and part > parts.min() else parts != part
            own = np.flatnonzero(parts == part)
            splits[part] = np.flatnonzero(others) if others.any() else own, own
        return cls(entries, scores.take(entries), splits, all_parts, in_order)

    @property
    def can_adapt(self) -> bool:
        return effective_rows(self.scores.weight) >= _MIN_ROWS_TO_ADAPT

    @property
    def rates(self) -> Floats:
        return self.scores.per_exposure(self.scores.predicted)

    @property
    def errors(self) -> Floats:
        errors: Floats = np.abs(self.scores.actual - self.scores.predicted)
        return errors

    def calibrate(
        self, features: FeatureMatrix | None, context: FitContext, *, non_negative: bool
    ) -> tuple[Conformal, dict[int, Conformal]]:
        """The calibration on all parts, and each part's own."""
        scores, scale = self.scores, self._fit_powers(non_negative=non_negative)
        scales = scale.predict(np.zeros(0), self.rates, scores.exposure)
        part_scales = dict.fromkeys(self.splits, scale)
        if features is not None:
            inputs = np.column_stack([features.values, self.rates])
            features = FeatureMatrix(inputs, np.append(features.category_counts, 0))
            trees, *others = self._fit_trees(features, _winsorised(self.errors / scales), context)
            scale = replace(scale, features=np.arange(inputs.shape[1] - 1), trees=trees)
            for (part, (_, own)), trees in zip(self.splits.items(), others, strict=True):
                part_scales[part] = replace(scale, trees=trees)
                scales[own] *= np.exp(trees.predict(inputs[own])[:, 0])

        weights = scores.weight / scores.weight.max()
        rows = Residuals(scores.actual, scores.predicted, scales, weights)
        conformity, families = np.empty(len(scales)), {}
        for part, (learnt_from, own) in self.splits.items():
            families[part] = NestedIntervals.fit(rows.take(learnt_from), non_negative=non_negative)
            conformity[own] = families[part].conformity_scores(rows.take(own))

        def calibrated(scale: ErrorScale, family: NestedIntervals, at: Integers) -> Conformal:
            # A period's errors share its shift in level. The served model has learnt that shift,
            # and the next period may or may not bring another.
            if self.in_time_order:
                family = family.widened_by_bias(rows.take(at))
            return Conformal.of(scale, family, conformity[at], weights[at])

        by_part = {
            part: calibrated(part_scales[part], families[part], learnt_from)
            for part, (learnt_from, _) in self.splits.items()
        }
        family = NestedIntervals.fit(rows, non_negative=non_negative)
        return calibrated(scale, family, np.arange(len(scales))), by_part

    def _fit_powers(self, *, non_negative: bool) -> ErrorScale:
        """Regress the log error on the log rate and the log exposure.

        The exposure's power is 1/2 for a sum of independent events, and 1 for an error in the rate.
        A target of either sign has no zero at which its errors would vanish, so its rate gets none.
        """
        rates, errors, exposures = self.rates, self.errors, self.scores.exposure
        weights = self.scores.weight / self.scores.weight.sum()
        shift, powers = 0.01 * float((weights * np.abs(rates)).sum()) or 1.0, np.array([0, 0.5])
        if self.can_adapt and errors.any():
            logs = np.zeros((2, len(rates)))
            logs[0] = np.log(np.abs(rates) + shift) * non_negative
            logs[1] = 0 if exposures is None else np.log(exposures)
            logs -= (weights * logs).sum(axis=1, keepdims=True)
            # einsum adds in a fixed order. A matrix product's last bits depend on its threads.
            covariances = np.einsum("in,jn,n->ij", logs, logs, weights) + 1e-4 * np.eye(2)
            log_errors = np.log(errors + 1e-3 * _winsorised(errors).mean())
            moments = (weights * logs * log_errors).sum(axis=1)
            powers = np.linalg.solve(covariances, moments).clip(powers, 1)
        scale = ErrorScale(1.0, shift, float(powers[0]), float(powers[1]), np.zeros(0, np.int64))
        # Mere rounding errors must not set the unit, or a real one would be off the scale.
        errors = errors + 1e-9 * np.abs(self.scores.predicted)
        unit = (weights * _winsorised(errors / scale.predict(np.zeros(0), rates, exposures))).sum()
        return replace(scale, unit=float(unit) or shift)

    def _fit_trees(
        self, features: FeatureMatrix, errors: Floats, context: FitContext
    ) -> list[TreeEnsemble]:
        """Boost the log of the relative errors: on all rows, and then for each part."""
        data = TrainingSet(features, np.log(errors + _SMALL_ERROR), self.scores.weight, 0)
        data, objective = data.with_mean_weight_one(), default_objective(0)
        trial_context = context.step(0, _N_PARTS + 1, length=_N_PARTS)
        runs = [
            SecondOrderRun(_PRESET, objective, data.take(at), data.take(own), _MAX_ROUNDS, context)
            for at, own in self.splits.values()
        ]
        n_rounds, _ = boost(runs, trial_context, _PATIENCE)
        whole = SecondOrderRun(_PRESET, objective, data, None, n_rounds, context)
        whole.advance(n_rounds)
        models, logs = [run.model(n_rounds) for run in (whole, *runs)], np.empty(len(errors))
        for model, (_, own) in zip(models[1:], self.splits.values(), strict=True):
            logs[own] = model.predict(features.values[own])[:, 0]

        def loss(power: float) -> float:
            """The negative log likelihood of Laplace errors."""
            mean_error = np.average(errors * np.exp(-power * logs), weights=data.weights)
            return math.log(mean_error or 1) + power * float(np.average(logs, weights=data.weights))

        # The added error and the shrinkage both understate how much quiet and noisy rows differ.
        power = min(_POWERS, key=loss)
        return [replace(model, divisor=1 / power) for model in models]
