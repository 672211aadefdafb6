"""The predictor of AdaBoost.R2."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.predictor import Predictor, require
from woodlot.threads import run_all, spans
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.format import Trees

_BLOCK_CELLS = 2**18


@dataclass(frozen=True, eq=False)
class WeightedMedian(Predictor, kind="weighted_median"):
    """The lowest of the trees' values that has half of all the say at or below it."""

    trees: Trees
    says: Floats

    @cached_property
    def _ensemble(self) -> TreeEnsemble:
        return TreeEnsemble.averaging(self.trees)

    def predict(self, values: Array, n_threads: int = 1) -> Floats:
        return self.of_first(len(self.says), values, n_threads)

    def of_first(self, n_trees: int, values: Array, n_threads: int) -> Floats:
        """The prediction of the first `n_trees` trees alone."""
        walker, roots = self._ensemble.walker, self.trees.roots[:n_trees]
        medians = np.empty((values.shape[0], 1))

        def fill(block: slice) -> None:
            answers = self.trees.values[walker.leaves(values[block])[:, :n_trees] + roots, 0]
            order = answers.argsort(axis=1)
            say_so_far = self.says[order].cumsum(axis=1)
            middle = (say_so_far >= say_so_far[:, -1:] / 2).argmax(axis=1)
            rows = np.arange(len(answers))
            medians[block, 0] = answers[rows, order[rows, middle]]

        run_all(fill, spans(len(medians), max(1, _BLOCK_CELLS // len(self.says))), n_threads)
        return medians

    def importances(self, n_features: int) -> Floats:
        return self._ensemble.importances(n_features)

    def check(self, category_counts: Integers, n_outputs: int) -> None:
        self.trees.check(category_counts)
        require(n_outputs == self.trees.values.shape[1] == 1, "a median needs a single output")
        require(
            self.says.dtype == np.float64
            and self.says.shape == (len(self.trees),)
            and np.isfinite(self.says).all()
            and self.says.min() >= 0,
            "a tree's say is invalid",
        )
