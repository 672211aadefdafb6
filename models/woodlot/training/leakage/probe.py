"""Measures leakage by cross-validating a small random forest on a few thousand rows.

The forest's error in folds that keep related rows together is compared with its error in random
folds of the same rows. A ratio well above 1 means that random folds leak.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from woodlot.base.arrays import Bools, Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.estimator import fit_encoders
from woodlot.evaluation.splits import kfold
from woodlot.learners.forest import RandomForestClassifier, RandomForestRegressor
from woodlot.schema import Schema
from woodlot.training.leakage.sample import TableSample
from woodlot.training.sources import LoadedTable

_MAX_ROWS = 8_000
_N_FOLDS = 4
_N_TREES = 16
_N_TIME_BLOCKS = 60
_MAX_FOLD_IMBALANCE = 1.5
_MAX_FOLD_FRACTION = 0.95
_MAX_FEATURES_PER_SPLIT = 12
_MAX_CATEGORIES = 32
_NEGLIGIBLE_ERROR, _NEGLIGIBLE_CLASS_ERROR = 0.002, 0.05
"""Added to both sides of a ratio, so that a few more mistakes do not double a small error."""


class ErrorRatio(NamedTuple):
    """The ratio of two cross-validated errors on the same rows."""

    ratio: float
    z_score: float

    @property
    def is_significant(self) -> bool:
        """A larger ratio needs a lower z-score, because missing it would do more harm."""
        return bool(self.z_score >= np.interp(self.ratio, [1.2, 2], [2.5, 1.5]))


@dataclass(frozen=True, eq=False)
class ProbeFolds:
    """A subsample of whole groups, and folds that keep each group together."""

    rows: Integers
    groups: Integers
    """Numbered from 0."""
    fold_of_row: Integers

    @classmethod
    def by_group(cls, sample: TableSample, groups: Integers) -> Self:
        rows, groups = _sample_groups(sample, groups)
        return cls(rows, groups, _stratified_folds(sample, rows, groups, _N_FOLDS))

    @classmethod
    def by_time(cls, sample: TableSample, times: Integers) -> Self:
        """Each period is scored by a model of all others, so it trains on as many rows as usual."""
        blocks = _periods(times, _N_TIME_BLOCKS)
        if blocks.max() < _N_TIME_BLOCKS // 2:  # Too few distinct times to sample by block.
            blocks = np.arange(sample.n_rows)
        rows, blocks = _sample_groups(sample, blocks)
        return cls(rows, blocks, _periods(times[rows], _N_FOLDS))

    @property
    def sizes(self) -> Integers:
        return np.bincount(self.fold_of_row)

    @property
    def have_training_rows(self) -> bool:
        return bool(self.sizes.max() <= _MAX_FOLD_FRACTION * len(self.rows))


class Probe:
    """Cross-validates the forest. Predictions are cached, because the same random folds recur."""

    def __init__(self, sample: TableSample, context: FitContext) -> None:
        self._sample, self.context = sample, context
        self._predictions: dict[tuple[bytes, bytes, tuple[str, ...]], Floats] = {}

    def leakage(self, folds: ProbeFolds, features: list[str], *, sees_groups: bool) -> ErrorRatio:
        """The error in these folds, relative to that in random folds.

        `sees_groups` means that the real model would have the group id as a feature. Its effect is
        simulated by adding each group's mean residual to the predictions in random folds.
        """
        random = replace(folds, fold_of_row=self._random_folds_like(folds))
        leaky = self._predict(random, features)
        if sees_groups:
            residuals = self._sample.outputs[folds.rows] - leaky
            leaky = leaky + _group_effects(residuals, folds.groups)
        grouped_losses = self._losses(folds, self._predict(folds, features))
        return self._compare(grouped_losses, self._losses(random, leaky), folds.groups)

    def importance(self, name: str, folds: ProbeFolds, features: list[str]) -> ErrorRatio:
        """The error in these folds without one feature, relative to that with it."""
        others = [feature for feature in features if feature != name]
        losses = [self._losses(folds, self._predict(folds, used)) for used in (others, features)]
        return self._compare(losses[0], losses[1], folds.groups)

    def _random_folds_like(self, folds: ProbeFolds) -> Integers:
        """Copy uneven fold sizes, so that a small training set is not mistaken for leakage."""
        if folds.sizes.max() > _MAX_FOLD_IMBALANCE * folds.sizes.mean():
            return np.random.default_rng(0).permutation(folds.fold_of_row)
        return _stratified_folds(self._sample, folds.rows, None, len(folds.sizes))

    def _compare(self, losses: Floats, baseline: Floats, groups: Integers) -> ErrorRatio:
        is_regression = not self._sample.n_classes
        negligible = _NEGLIGIBLE_ERROR if is_regression else _NEGLIGIBLE_CLASS_ERROR
        ratio = (losses.mean() + negligible) / (baseline.mean() + negligible)
        # The test uses absolute errors, because a few outliers would dominate squared ones.
        differences = np.sqrt(losses) - np.sqrt(baseline) if is_regression else losses - baseline
        by_group = np.bincount(groups, differences - differences.mean())
        return ErrorRatio(
            float(ratio), float(differences.sum() / (np.linalg.norm(by_group) or 1e-9))
        )

    def _losses(self, folds: ProbeFolds, predicted: Floats) -> Floats:
        """Each row's contribution to 1 - AUC for two classes, and otherwise to 1 - R².

        Both are computed within folds, so that predicting a fold's mean earns nothing.
        """
        actual = self._sample.outputs[folds.rows]
        in_folds = [folds.fold_of_row == fold for fold in np.unique(folds.fold_of_row)]
        if self._sample.n_classes == 2:
            return _ranking_losses(actual[:, 1] == 1, predicted[:, 1], in_folds)
        variance = sum(rows.mean() * actual[rows].var(axis=0).sum() for rows in in_folds)
        losses: Floats = np.square(actual - predicted).sum(axis=1) / (variance or 1.0)
        return losses

    def _predict(self, folds: ProbeFolds, features: list[str]) -> Floats:
        key = (folds.rows.tobytes(), folds.fold_of_row.tobytes(), tuple(features))
        if key not in self._predictions:
            schema, data = self._training_set(folds.rows, features)
            predicted = np.empty((data.n_rows, max(1, data.n_classes)))
            # A forest cut short by a deadline would have a higher error, which looks like leakage.
            no_deadline = FitContext(n_threads=self.context.n_threads)
            for fold in np.unique(folds.fold_of_row):
                is_held_out = folds.fold_of_row == fold
                # Holding rows out by weight 0 lets all folds share the binned features.
                training = replace(data, weights=1.0 - is_held_out)
                held_out = data.features.take(np.flatnonzero(is_held_out))
                if schema.is_stateful:
                    rest = data.take(np.flatnonzero(~is_held_out))
                    fitted, training = fit_encoders(schema, rest, no_deadline)
                    held_out = fitted.transform(held_out)
                forest = _forest(data)._fit_encoded(training, no_deadline)
                predicted[is_held_out] = forest.predict(held_out.values)
            self._predictions[key] = predicted
        return self._predictions[key]

    def _training_set(self, rows: Integers, features: list[str]) -> tuple[Schema, TrainingSet]:
        schema = Schema.of_array(1)
        matrix = FeatureMatrix(np.zeros((len(rows), 1)), np.zeros(1, np.int64))
        if features:
            inputs = LoadedTable(self._sample.table).take(features, rows)
            schema = Schema.of_table(inputs, features).for_classes(self._sample.n_classes)
            # It is a text's scores that memorise a group or a period. Components only cost time.
            schema = Schema(
                columns=[c.model_copy(update={"n_components": 0}) for c in schema.columns]
            )
            matrix = schema.encode(inputs)[0]
        # A forest overfits high-cardinality categories, so their codes are treated as numbers.
        counts = np.where(matrix.category_counts > _MAX_CATEGORIES, 0, matrix.category_counts)
        matrix = replace(matrix, category_counts=counts)
        targets, n_classes = self._sample.targets[rows], self._sample.n_classes
        return schema, TrainingSet(matrix, targets, np.ones(len(rows)), n_classes)


def _forest(data: TrainingSet) -> RandomForestClassifier | RandomForestRegressor:
    n_features = data.features.n_features
    per_split = max(min(-(-n_features // 2), _MAX_FEATURES_PER_SPLIT), round(n_features**0.5))
    learner = RandomForestClassifier if data.n_classes else RandomForestRegressor
    return learner(_N_TREES, max_features=per_split, min_samples_leaf=2, max_bins=255)


def _group_effects(residuals: Floats, groups: Integers) -> Floats:
    """A least-squares prediction of each row's residual from the other rows of its group."""
    totals = np.column_stack([np.bincount(groups, column) for column in residuals.T])
    of_others = (totals[groups] - residuals) / np.bincount(groups)[groups, None]
    slope = np.vdot(of_others, residuals) / (np.vdot(of_others, of_others) or 1.0)
    effects: Floats = max(slope, 0.0) * of_others
    return effects


def _ranking_losses(is_positive: Bools, scores: Floats, in_folds: list[Bools]) -> Floats:
    """The fraction of the other class that each row is misranked against, as in DeLong's test."""
    losses = np.full(len(scores), 0.5)
    for rows in in_folds:
        for sign, is_own in ((1, is_positive), (-1, ~is_positive)):
            own, others = sign * scores[rows & is_own], np.sort(sign * scores[rows & ~is_own])
            if len(others):
                below = others.searchsorted(own, "left") + others.searchsorted(own, "right")
                losses[rows & is_own] = 1 - below / (2 * len(others))
    class_sizes = np.where(is_positive, is_positive.sum(), (~is_positive).sum())
    balanced: Floats = losses * len(losses) / (2 * class_sizes)
    return balanced


def _sample_groups(sample: TableSample, groups: Integers) -> tuple[Integers, Integers]:
    """Sample whole groups, favouring those with a rare class. Returns rows and their groups."""
    _, group_of_row, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    priorities = np.random.default_rng(0).random(len(sizes))
    if sample.n_classes:
        rarest = np.full(len(sizes), sample.n_rows)
        np.minimum.at(rarest, group_of_row, np.bincount(sample.targets)[sample.targets])
        priorities *= np.sqrt(rarest)
    order = np.argsort(priorities)
    n_taken = max(_N_FOLDS, int(np.searchsorted(np.cumsum(sizes[order]), _MAX_ROWS, "right")))
    rows = np.flatnonzero(np.isin(group_of_row, order[:n_taken]))
    return rows, np.unique(group_of_row[rows], return_inverse=True)[1]


def _stratified_folds(
    sample: TableSample, rows: Integers, groups: Integers | None, n_folds: int
) -> Integers:
    no_features = FeatureMatrix.without_columns(len(rows))
    targets, weights = sample.targets[rows], np.ones(len(rows))
    data = TrainingSet(no_features, targets, weights, sample.n_classes, groups=groups)
    fold_of_row = np.empty(len(rows), np.int64)
    for fold, (_, held_out) in enumerate(kfold(data, n_folds, seed=0)):
        fold_of_row[held_out] = fold
    return fold_of_row


def _periods(times: Integers, n_parts: int) -> Integers:
    """Number consecutive periods of about equal size. Equal times stay in one period."""
    _, time_of_row, sizes = np.unique(times, return_inverse=True, return_counts=True)
    middles = (np.cumsum(sizes) - sizes / 2) / len(times)
    return np.unique((middles * n_parts).astype(np.int64), return_inverse=True)[1][time_of_row]
