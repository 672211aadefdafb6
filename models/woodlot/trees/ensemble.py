"""The predictor of every learner that adds up trees."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import expit, softmax

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.streams import StreamedArray
from woodlot.predictor import Predictor, normalised, require
from woodlot.trees.format import Trees
from woodlot.trees.predict import Traverser

Link = Literal["identity", "logistic", "softmax"]


@dataclass(frozen=True, eq=False)
class TreeEnsemble(Predictor, kind="tree_ensemble"):
    """link((base + the sum of the trees' leaf values) / divisor).

    A forest divides class shares by its number of trees. A boosted model adds up log odds, with
    one tree per class and round when there are several classes.
    """

    trees: Trees
    base: Floats
    divisor: float
    link: Link

    @classmethod
    def averaging(cls, trees: Trees) -> "TreeEnsemble":
        return cls(trees, np.zeros(trees.values.shape[1]), float(len(trees)), "identity")

    @cached_property
    def traverser(self) -> Traverser:
        return Traverser(self.trees)

    def raw_scores(self, values: Array | StreamedArray, n_threads: int = 1) -> Floats:
        """The scores before the link."""
        if isinstance(values, StreamedArray):
            return values.stacked(self.raw_scores, len(self.base))
        sums = np.empty((values.shape[0], len(self.base)))
        sums[:] = self.base
        self.traverser.add_values(values, sums, n_threads)
        sums /= self.divisor
        return sums

    def predict(self, values: Array, n_threads: int = 1) -> Floats:
        return apply_link(self.link, self.raw_scores(values, n_threads))

    def importances(self, n_features: int) -> Floats:
        splits = ~self.trees.is_leaf
        nodes = self.trees.nodes
        return normalised(np.bincount(nodes["feature"][splits], nodes["gain"][splits], n_features))

    def check(self, category_counts: Integers, n_outputs: int) -> None:
        self.trees.check(category_counts)
        require(self.link != "logistic" or n_outputs == 2, "a logistic link needs two classes")
        n_scores = 1 if self.link == "logistic" else n_outputs
        require(
            self.base.dtype == np.float64
            and self.base.shape == (n_scores,)
            and self.trees.values.shape[1] in (1, n_scores),
            "the trees do not have one output per class",
        )
        require(np.isfinite(self.base).all() and self.divisor > 0, "the base score is invalid")
        require(self.link == "identity" or n_outputs > 1, "a link needs classes")
        values = self.trees.values
        furthest = np.maximum.reduceat(np.abs(values).ravel(), self.trees.roots * values.shape[1])
        with np.errstate(over="ignore"):
            reach = (np.abs(self.base).max() + furthest.sum()) / self.divisor
        require(np.isfinite(reach), "the trees' values overflow")
        if self.link == "identity" and n_outputs > 1:
            require(
                min(values.min(), self.base.min()) >= 0 and reach <= 1 + 1e-9,
                "the trees' values are not shares of the classes",
            )


def apply_link(link: Link, raw_scores: Floats) -> Floats:
    """Turn raw scores into probabilities, or leave them as the values they are."""
    if link == "identity":
        return raw_scores
    outputs: Floats = (
        expit(raw_scores * (-1.0, 1.0)) if link == "logistic" else softmax(raw_scores, axis=1)
    )
    return outputs
