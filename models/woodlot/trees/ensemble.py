"""The predictor of every learner that adds up trees."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.onnx_graph import Tensor
from woodlot.objectives.links import LINKS, NON_NEGATIVE
from woodlot.predictor import Predictor, RawScorePredictor, ShapValues, normalised, require
from woodlot.trees.format import Trees
from woodlot.trees.onnx import leaf_values, one_leaf_trees
from woodlot.trees.predict import Traverser
from woodlot.trees.predict.fixed_point import rounded
from woodlot.trees.shap import tree_shap

Combination = Literal["mean", "sum", "weighted_median"]


class TreePredictor(Predictor, kind=None):
    """A predictor that holds trees itself. Tree views and split importances read these."""

    trees: Trees

    @property
    @abstractmethod
    def combination(self) -> Combination:
        """How the trees' leaf values are combined."""


@dataclass(frozen=True, eq=False)
class TreeEnsemble(TreePredictor, RawScorePredictor, kind="tree_ensemble"):
    """A sum of trees: inverse_link((base + the sum of the trees' leaf values) / divisor).

    A forest divides the sum by its number of trees. A boosted model adds up raw scores, such as
    log odds. With three or more classes, a round is either one tree per class or one tree whose
    leaves hold a value for each class.
    """

    trees: Trees
    base: Floats
    divisor: float
    link: str
    """The name of one of `LINKS`."""

    shap_method = "tree_shap"

    @classmethod
    def averaging(cls, trees: Trees) -> "TreeEnsemble":
        """The mean of the trees, as in a forest."""
        return cls(trees, np.zeros(trees.values.shape[1]), float(len(trees)), "identity")

    @cached_property
    def traverser(self) -> Traverser:
        return Traverser(self.trees, in_float32=self.sums_in_float32, base=self.base)

    @property
    def sums_in_float32(self) -> bool:
        return False

    def tree_inputs(self, values: Array) -> Array:
        """The feature values as the trees read them."""
        return values

    def _raw_scores(self, values: Array, n_threads: int) -> Floats:
        sums = np.empty((values.shape[0], len(self.base)))
        sums[:] = self.base
        self.traverser.add_values(self.tree_inputs(values), sums, n_threads)
        sums /= self.divisor
        return sums

    def predict(self, values: Array, n_threads: int = 1) -> Floats:
        return LINKS[self.link].predictions(self.raw_scores(values, n_threads), n_threads)

    def rescaled(self, factor: float, shift: float = 0.0) -> Self:
        trees = self.trees if factor == 1 else self.trees.with_values(self.trees.values * factor)
        return replace(self, trees=trees, base=self.base * factor + shift * self.divisor)

    def in_fixed_point(self) -> Self:
        """With leaves rounded to 16 bits, which halves the time to predict a large batch."""
        trees, base = rounded(self.trees, self.base)
        return replace(self, trees=trees, base=base)

    def with_tree_per_class(self) -> Self:
        """The same sum with one value in each leaf, so that other such rounds can join it."""
        trees, n_outputs = self.trees, self.trees.values.shape[1]
        if n_outputs == 1:
            return self
        shapes = trees.with_values(trees.values[:, :0])
        copies = shapes.take(np.arange(len(trees)).repeat(n_outputs))
        by_tree = [values.T.reshape(-1, 1) for values in np.split(trees.values, trees.roots[1:])]
        return replace(self, trees=copies.with_values(np.concatenate(by_tree)))

    def continued(self, more: "TreeEnsemble") -> Self:
        """With later rounds, which were boosted from this model's raw scores."""
        first = self
        if self.trees.values.shape[1] != more.trees.values.shape[1]:
            first, more = self.with_tree_per_class(), more.with_tree_per_class()
        return replace(self, trees=Trees.concatenate([first.trees, more.trees]))

    def importances(self, n_features: int) -> Floats:
        splits = ~self.trees.is_leaf
        nodes = self.trees.nodes
        return normalised(np.bincount(nodes["feature"][splits], nodes["gain"][splits], n_features))

    @property
    def combination(self) -> Combination:
        is_mean = self.link == "identity" and self.divisor == len(self.trees)
        return "mean" if is_mean and not self.base.any() else "sum"

    def shap_values(
        self, values: Array, features: Integers, score_weights: Floats, n_threads: int
    ) -> tuple[ShapValues, Integers]:
        trees = self.trees
        if trees.values.shape[1] == len(score_weights):
            outputs = np.flatnonzero(score_weights)
            node_values = sum(trees.values[:, index] * score_weights[index] for index in outputs)
        else:  # Each round has one tree per class.
            tree_weights = np.resize(score_weights, len(trees))
            node_values = trees.values[:, 0] * np.repeat(tree_weights, trees.sizes)
        distinct, players = np.unique(features, return_inverse=True)
        inputs = self.tree_inputs(values)
        expected, sums = tree_shap(trees, np.asarray(node_values), inputs, players, n_threads)
        baseline = (float((self.base * score_weights).sum()) + expected) / self.divisor
        scores = (self.raw_scores(values, n_threads) * score_weights).sum(axis=1)
        explained = ShapValues(baseline, sums / self.divisor, scores)
        return floored(explained) if self.link == NON_NEGATIVE.name else explained, distinct

    @property
    def shap_cost(self) -> int:
        return len(self.trees.nodes)

    def to_onnx(self, features: Tensor, category_counts: Integers, n_outputs: int) -> Tensor:
        return LINKS[self.link].inverse_to_onnx(self.raw_scores_to_onnx(features, category_counts))

    def raw_scores_to_onnx(self, features: Tensor, category_counts: Integers) -> Tensor:
        # The base score becomes a first round of one-leaf trees. Zeros pad a short last round.
        base = self.base.reshape(-1, self.trees.values.shape[1])
        padding = np.zeros((-len(self.trees) % len(base), base.shape[1]))
        parts = [one_leaf_trees(base), self.trees, one_leaf_trees(padding)]
        values = leaf_values(features, category_counts, parts)
        rounds = values.reshape_rows(-1, len(self.base))
        if self.sums_in_float32:
            return rounds.astype(np.float32).sum_in_order().astype(np.float64) / float(self.divisor)
        return rounds.sum_in_order() / float(self.divisor)

    def check(self, category_counts: Integers, n_outputs: int) -> None:
        self.trees.check(category_counts)
        require(self.link in LINKS, f"{self.link!r:.60} is not a known link")
        require(self.link != "logistic" or n_outputs == 2, "a logistic link needs two classes")
        n_scores = 1 if self.link == "logistic" else n_outputs
        require(
            self.base.dtype == np.float64
            and self.base.shape == (n_scores,)
            and self.trees.values.shape[1] in (1, n_scores),
            "the trees do not have one output per class",
        )
        require(np.isfinite(self.base).all() and self.divisor > 0, "the base score is invalid")
        require(
            self.link == "identity" or LINKS[self.link].is_for_classes == (n_outputs > 1),
            "the link does not fit the task",
        )
        values = self.trees.values
        max_by_tree = np.maximum.reduceat(
            np.abs(values).ravel(), self.trees.roots * values.shape[1]
        )
        with np.errstate(over="ignore"):
            max_score = (np.abs(self.base).max() + max_by_tree.sum()) / self.divisor
        require(np.isfinite(max_score), "the trees' values overflow")
        if self.link == "identity" and n_outputs > 1:
            require(
                min(values.min(), self.base.min()) >= 0 and max_score <= 1 + 1e-9,
                "the trees' values are not class probabilities",
            )


def floored(raw: ShapValues) -> ShapValues:
    """Shrink a row's contributions in proportion, so that they add up to its clipped prediction."""
    baseline, outputs = max(raw.baseline, 0.0), np.maximum(raw.outputs, 0.0)
    distances = raw.outputs - raw.baseline
    factors = np.divide(outputs - baseline, distances, np.ones(len(outputs)), where=distances != 0)
    return ShapValues(baseline, raw.contributions * factors[:, None], outputs)
