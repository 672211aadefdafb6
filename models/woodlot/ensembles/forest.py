"""Random forests (Breiman 2001): deep trees on bootstrap samples, averaged."""

import itertools
from typing import Annotated

import numpy as np

from woodlot.arrays import Floats
from woodlot.context import FitContext
from woodlot.data import TrainingSet
from woodlot.ensembles.sampling import drawn_weights
from woodlot.learner import Classifier, ClassWeight, Regressor
from woodlot.parameters import ShareOrCount, TreeCount, about
from woodlot.threads import run_all
from woodlot.trees.decision_tree import (
    CartLearner,
    ClassCriterion,
    MaxBins,
    MaxFeatures,
    RegressionCriterion,
)
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.format import Trees


class Forest(CartLearner):
    n_estimators: Annotated[TreeCount, about("The number of trees.")] = 100
    bootstrap: Annotated[bool, about("Give each tree rows drawn with replacement.")] = True
    max_samples: Annotated[
        ShareOrCount | None, about("The rows drawn for each tree: a count or a share.")
    ] = None
    max_bins: MaxBins = 255

    def _learn(self, data: TrainingSet, context: FitContext) -> TreeEnsemble:
        grower = self._grower(data, context, max_bins=self.max_bins)
        targets = data.targets.astype(np.float64)
        finished = itertools.count(1)

        def grow(index: int) -> Trees:
            random = np.random.default_rng([context.seed, index])
            weights = self._tree_weights(data, random)
            tree = self._pruned(grower.grow(targets, weights, int(random.integers(2**63))))
            context.report(next(finished) / self.n_estimators)
            return tree

        trees = run_all(grow, range(self.n_estimators), context.n_threads)
        return TreeEnsemble.averaging(Trees.concatenate(trees))

    def _tree_weights(self, data: TrainingSet, random: np.random.Generator) -> Floats:
        """A tree's sample, as each row's weight times how often it was drawn."""
        if not self.bootstrap and self.max_samples is None:
            return data.weights
        return drawn_weights(data.weights, self.max_samples or 1.0, random, replace=self.bootstrap)


class RandomForestClassifier(Classifier, Forest):
    """A random forest whose trees' class shares are averaged."""

    criterion: ClassCriterion = "gini"
    max_features: MaxFeatures = "sqrt"
    class_weight: ClassWeight = None


class RandomForestRegressor(Regressor, Forest):
    """A random forest whose trees' values are averaged."""

    criterion: RegressionCriterion = "squared_error"
    max_features: MaxFeatures = 1.0
