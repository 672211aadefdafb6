"""Bagging (Breiman 1996) of any learner, including pasting, random subspaces and patches.

A member's sample is a vector of weights over the shared training set. So the features are binned
only once, and a row that is drawn twice cannot land on both sides of a member's own validation
split.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated

import numpy as np
from sklearn.base import clone

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.onnx_graph import Tensor
from woodlot.base.warnings import WarningItem
from woodlot.learners.base import Classifier, ClassWeight, Learner, Regressor
from woodlot.learners.bootstrap import OutOfBag, member_weights, reserve_time_for_oob
from woodlot.learners.decision_tree import DecisionTreeClassifier, DecisionTreeRegressor
from woodlot.learners.meta_estimators import (
    NestedLearner,
    check_member,
    fit_member,
    prefix_errors,
    refuse_column_parameters,
)
from woodlot.learners.voting import Vote
from woodlot.parameters import CountOrFraction, TreeCount, about, resolve_count
from woodlot.predictor import AdditiveTerm, ChildPredictor, Predictor, require
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.format import Trees


@dataclass(frozen=True, eq=False)
class Subspace(Predictor, kind="subspace"):
    """Applies `inner` to a subset of the features, in which a feature may be repeated."""

    columns: Integers
    inner: Predictor

    def predict(self, values: Array, n_threads: int = 1) -> Floats:
        return self.inner.predict(values.take(self.columns, axis=1), n_threads)

    def importances(self, n_features: int) -> Floats:
        inner_importances = self.inner.importances(len(self.columns))
        return np.bincount(self.columns, inner_importances, n_features).astype(np.float64)

    def check(self, category_counts: Integers, n_outputs: int) -> None:
        columns = self.columns
        require(
            columns.dtype == np.int64
            and columns.ndim == 1
            and 0 < len(columns) <= len(category_counts)
            and 0 <= columns.min() <= columns.max() < len(category_counts),
            "a member's features do not exist",
        )
        self.inner.check(category_counts[columns], n_outputs)

    def children(self, n_features: int, classes: Sequence[object]) -> list[ChildPredictor]:
        return [ChildPredictor(self.inner, self.columns.tolist())]

    def additive_terms(self, features: Integers, weight: float) -> list[AdditiveTerm]:
        return self.inner.additive_terms(features[self.columns], weight)

    def to_onnx(self, features: Tensor, category_counts: Integers, n_outputs: int) -> Tensor:
        columns = self.columns
        return self.inner.to_onnx(features.columns(columns), category_counts[columns], n_outputs)


class _Bagging(Learner):
    """What the bagging classifier and regressor share."""

    # Each member resamples its own sample, so out-of-bag and validation rows are never synthetic.
    _rebalances_itself = True
    _has_oob_score = True

    estimator: Annotated[
        NestedLearner | None, about("The base estimator; null is a fully grown decision tree.")
    ] = field(default=None, kw_only=False)
    n_estimators: Annotated[TreeCount, about("The number of members.")] = field(
        default=50, kw_only=False
    )
    max_samples: Annotated[
        CountOrFraction, about("How many rows each member draws: a count or a fraction.")
    ] = 1.0
    bootstrap: Annotated[bool, about("Draw rows with replacement; false is pasting.")] = True
    max_features: Annotated[
        CountOrFraction, about("How many features each member draws: a count or a fraction.")
    ] = 1.0
    bootstrap_features: Annotated[bool, about("Draw features with replacement.")] = False
    oob_score: Annotated[
        bool, about("Score each row with the members that did not draw it, as `oob_score_`.")
    ] = False

    @property
    def _member(self) -> Learner:
        if self.estimator is not None:
            return self.estimator
        return DecisionTreeClassifier() if isinstance(self, Classifier) else DecisionTreeRegressor()

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_member(self, self._member, "estimator")
        draws_all = isinstance(self.max_samples, float) and self.max_samples == 1
        if self.oob_score and not self.bootstrap and draws_all:
            message = "oob_score needs rows that are left out; set bootstrap, or lower max_samples"
            raise InputError("invalid_parameter", message)

    def _check_data(self, data: TrainingSet) -> None:
        super()._check_data(data)
        data, n_features = self._class_weighted(data), data.features.n_features
        if resolve_count(self.max_features, n_features) > n_features:
            message = f"max_features is {self.max_features}, but there are {n_features} features"
            raise InputError("invalid_parameter", message)
        columns = self._draw_columns(n_features, np.random.default_rng(0))
        if columns is not None:
            refuse_column_parameters(self._member, "bagging's max_features or bootstrap_features")
            data = _select_columns(data, columns)
        with prefix_errors("estimator"):
            self._member._check_data(data)

    def _prior_shift(self, data: TrainingSet) -> Floats:
        return super()._prior_shift(data) * self._member._prior_shift(data)

    def _count_trees(self, n_classes: int) -> int:
        return self.n_estimators * self._member._count_trees(n_classes)

    def _count_bootstrap_draws(self, n_rows: int) -> int:
        return resolve_count(self.max_samples, n_rows) if self.bootstrap else 0

    def _learn(self, data: TrainingSet, context: FitContext) -> Predictor:
        n_parallel, fitted = min(context.n_threads, self.n_estimators), dict[int, Predictor]()
        fit_context = reserve_time_for_oob(context) if self.oob_score else context
        member_context = replace(
            fit_context, n_threads=context.n_threads // n_parallel, on_progress=None, cluster=None
        )
        fit = partial(self._fit_member, data, member_context)
        self._n_members = fit_context.run_members(fit, self.n_estimators, fitted.__setitem__)
        members = [fitted[index] for index in range(self._n_members)]
        if self.oob_score:
            self._score_out_of_bag(members, data, context)
        return _average(members)

    def _fit_member(
        self, data: TrainingSet, context: FitContext, index: int
    ) -> tuple[Predictor, list[WarningItem]]:
        """Fit member number `index`. Warnings are returned because this may run on another machine.

        A member may use all the remaining time, since a few complete members predict better than
        many truncated ones.
        """
        weights, columns = self._draw(data, context.seed, index)
        drawn = replace(data, weights=weights)
        if columns is not None:
            drawn = _select_columns(drawn, columns)
        step = context.step(0, 1)
        member = fit_member(_reseeded(self._member, index), drawn, step, index)
        return member if columns is None else _map_to_all_features(member, columns), [
            *step.warnings
        ]

    def _draw(self, data: TrainingSet, seed: int, index: int) -> tuple[Floats, Integers | None]:
        """The row weights and the features of member number `index`."""
        rng = np.random.default_rng([seed, index, 1])
        weights = self._draw_rows(data, rng)
        return weights, self._draw_columns(data.features.n_features, rng)

    def _draw_rows(self, data: TrainingSet, rng: np.random.Generator) -> Floats:
        """A member's sample. A single tree's own `class_weight` shapes it too, as in a forest."""
        member, tree_factors = self._member, np.ones(data.n_rows)
        if isinstance(member, DecisionTreeClassifier):
            tree_factors = member._class_factors(self._class_weighted(data))
        factors = self._class_factors(data) * tree_factors
        weights = member_weights(
            data.weights * factors, factors, self.max_samples, rng, replace=self.bootstrap
        )
        # Divide the tree's class weights out again, because the tree applies them when it is
        # fitted.
        return np.divide(weights, tree_factors, out=np.zeros(data.n_rows), where=weights > 0)

    def _draw_columns(self, n_features: int, rng: np.random.Generator) -> Integers | None:
        """A member's features in ascending order, or None for all of them."""
        size = resolve_count(self.max_features, n_features)
        if size == n_features and not self.bootstrap_features:
            return None
        return np.sort(rng.choice(n_features, size, replace=self.bootstrap_features))

    def _score_out_of_bag(
        self, members: Sequence[Predictor], data: TrainingSet, context: FitContext
    ) -> None:
        out_of_bag = OutOfBag(data)
        for index, member in enumerate(members):
            rows = OutOfBag.rows_left_out(self._draw(data, context.seed, index)[0])
            if len(rows):
                out_of_bag.add(rows, member.predict(data.features.values[rows], context.n_threads))
        out_of_bag.record_on(self, context)


class BaggingClassifier(Classifier, _Bagging):
    """Fits one classifier on many random samples, and averages the probabilities."""

    class_weight: ClassWeight = None


class BaggingRegressor(Regressor, _Bagging):
    """Fits one regressor on many random samples, and averages the predictions."""


def _reseeded(member: Learner, index: int) -> Learner:
    """Add `index` to any fixed `random_state`, which would otherwise make all members alike."""
    seeds = {
        name: (int(seed) + index) % 2**32
        for name, seed in member.get_params().items()
        if name.endswith("random_state") and isinstance(seed, int | np.integer)
    }
    return clone(member).set_params(**seeds) if seeds else member


def _select_columns(data: TrainingSet, columns: Integers) -> TrainingSet:
    values, counts = data.features.values, data.features.category_counts
    kinds = data.features.kinds and tuple(data.features.kinds[column] for column in columns)
    return replace(
        data,
        features=FeatureMatrix(values.take(columns, axis=1), counts[columns], kinds),
        feature_names=data.feature_names
        and tuple(data.feature_names[column] for column in columns),
    )


def _map_to_all_features(member: Predictor, columns: Integers) -> Predictor:
    """Make a member that was fitted on `columns` accept the full feature matrix.

    A tree ensemble has its splits renumbered. Any other predictor is wrapped in a `Subspace`.
    """
    if type(member) is not TreeEnsemble:
        return Subspace(columns, member)
    nodes, is_split = member.trees.nodes.copy(), ~member.trees.is_leaf
    nodes["feature"][is_split] = columns[nodes["feature"][is_split]]
    return replace(member, trees=replace(member.trees, nodes=nodes))


def _average(members: Sequence[Predictor]) -> Predictor:
    """The mean of the members, merged into one `TreeEnsemble` if possible, which is far faster."""
    mergeable = [
        member for member in members if type(member) is TreeEnsemble and member.link == "identity"
    ]
    if len(mergeable) < len(members) or len({member.divisor for member in mergeable}) > 1:
        return Vote(tuple(members), np.ones(len(members)), is_hard=False)
    trees = Trees.concatenate([member.trees for member in mergeable])
    base = np.sum([member.base for member in mergeable], axis=0)
    return TreeEnsemble(trees, base, mergeable[0].divisor * len(mergeable), "identity")
