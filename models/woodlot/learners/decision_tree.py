"""A single CART tree, and `CartLearner`, the base of every learner that grows CART trees.

Parameters are named as in scikit-learn. The growing itself is in `woodlot.trees.cart`.
"""

import math
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field
from scipy.special import entr
from sklearn.base import clone
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from woodlot.base.arrays import Integers
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.estimator import encode_training_set, fit_encoders
from woodlot.learners.base import Classifier, ClassWeight, Learner, Regressor
from woodlot.parameters import (
    Count,
    CountOrFraction,
    NonNegative,
    ProperFraction,
    about,
    resolve_count,
)
from woodlot.runtime.threads import thread_count
from woodlot.trees import cart
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.format import UNLIMITED, Trees
from woodlot.trees.pruning import prune, pruning_path

AtLeastTwo = Annotated[int, Field(ge=2, le=2**31 - 1)]

ClassCriterion = Annotated[
    Literal["gini", "entropy", "log_loss"],
    about("The impurity measure; 'log_loss' is another name for 'entropy'."),
]
RegressionCriterion = Annotated[Literal["squared_error"], about("The impurity measure.")]
Splitter = Annotated[
    Literal["best", "random"], about("Try every threshold, or one random threshold per feature.")
]
MaxDepth = Annotated[Count | None, about("The maximum depth of a tree; null is no limit.")]
MaxFeatures = Annotated[
    CountOrFraction | Literal["sqrt", "log2"] | None,
    about("How many random features each split considers: a count or a fraction; null is all."),
]
MaxBins = Annotated[
    Annotated[int, Field(ge=2, le=255)] | None,
    about("The maximum number of bins per numeric feature; null finds exact splits."),
]

_CRITERIA = {
    "gini": cart.GINI,
    "entropy": cart.ENTROPY,
    "log_loss": cart.ENTROPY,
    "squared_error": cart.SQUARED_ERROR,
}


class CartLearner(Learner):
    """Declares the parameters that limit a CART tree, and builds a grower from them."""

    max_depth: MaxDepth = None
    min_samples_split: Annotated[
        AtLeastTwo | ProperFraction,
        about("The minimum number of rows to split a node: a count or a fraction."),
    ] = 2
    min_samples_leaf: Annotated[
        Count | ProperFraction,
        about("The minimum number of rows in a leaf: a count or a fraction."),
    ] = 1
    min_weight_fraction_leaf: Annotated[
        float, Field(ge=0, le=0.5), about("The minimum fraction of the total weight in a leaf.")
    ] = 0.0
    max_features: MaxFeatures = None
    max_leaf_nodes: Annotated[
        AtLeastTwo | None, about("The maximum number of leaves; the tree then grows best-first.")
    ] = None
    min_impurity_decrease: Annotated[
        NonNegative, about("The minimum decrease in the tree's weighted impurity for a split.")
    ] = 0.0
    ccp_alpha: Annotated[
        NonNegative, about("The cost of a leaf in cost-complexity pruning; 0 does not prune.")
    ] = 0.0

    def _check_data(self, data: TrainingSet) -> None:
        super()._check_data(data)
        n_features = data.features.n_features
        if self._features_per_split(n_features) > n_features:
            message = f"max_features is {self.max_features}, but there are {n_features} features"
            raise InputError("invalid_parameter", message)

    def _features_per_split(self, n_features: int) -> int:
        if self.max_features is None:
            return n_features
        if isinstance(self.max_features, str):
            function = math.sqrt if self.max_features == "sqrt" else math.log2
            return max(1, int(function(n_features)))
        return resolve_count(self.max_features, n_features)

    def _grower(
        self,
        data: TrainingSet,
        context: FitContext,
        *,
        random_splits: bool = False,
        max_bins: int | None = None,
        regularises_categories: bool = False,
    ) -> cart.CartGrower:
        """A grower with this learner's tree parameters. It bins `data` once for all its trees."""

        def row_count(limit: float) -> int:
            return int(limit) if limit >= 1 else math.ceil(limit * data.n_rows)

        params = cart.CartParams(
            # Gradient boosting has no `criterion`, because it always fits regression trees.
            criterion=_CRITERIA[getattr(self, "criterion", "squared_error")],
            max_features=self._features_per_split(data.features.n_features),
            random_splits=random_splits,
            max_depth=int(self.max_depth or UNLIMITED),
            max_leaves=int(self.max_leaf_nodes or UNLIMITED),
            min_rows_to_split=row_count(self.min_samples_split),
            min_leaf_rows=row_count(self.min_samples_leaf),
            min_leaf_weight_fraction=float(self.min_weight_fraction_leaf),
            min_impurity_decrease=float(self.min_impurity_decrease),
            regularises_categories=regularises_categories,
        )
        return cart.CartGrower(
            data.features, data.n_classes, params, max_bins=max_bins, n_threads=context.n_threads
        )

    def _pruned(self, tree: Trees) -> Trees:
        """The tree after cost-complexity pruning at `ccp_alpha`."""
        return prune(tree, float(self.ccp_alpha)) if self.ccp_alpha else tree


class _DecisionTree(CartLearner):
    """What the single-tree classifier and regressor share."""

    splitter: Splitter = "best"

    def _learn(self, data: TrainingSet, context: FitContext) -> TreeEnsemble:
        grower = self._grower(data, context, random_splits=self.splitter == "random")
        tree = self._pruned(grower.grow(data.targets, data.weights, context.seed, context))
        context.report_progress(1)
        return TreeEnsemble.averaging(tree)

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """The `ccp_alphas` at which a branch is pruned, and the total `impurities` at each."""
        unpruned = clone(self).set_params(ccp_alpha=0.0)
        classify = isinstance(self, Classifier)
        data = encode_training_set(unpruned, X, y, sample_weight, classify=classify)
        context = self._root_context()
        if unpruned._schema is not None:
            data = fit_encoders(unpruned._schema, data, context)[1]
        tree = unpruned._fit_encoded(data, context).trees
        root_value = tree.values[0]
        if not classify:
            root_impurity = np.average((data.targets - root_value) ** 2, weights=data.weights)
        elif self.criterion == "gini":
            root_impurity = 1 - root_value @ root_value
        else:
            root_impurity = entr(root_value).sum() / math.log(2)
        alphas, increases = pruning_path(tree)
        impurities = root_impurity - increases.sum() + np.append(0.0, np.cumsum(increases))
        return Bunch(ccp_alphas=np.append(0.0, alphas), impurities=np.maximum(impurities, 0.0))

    def apply(self, X: Any) -> Integers:
        """The index of the leaf that each row reaches."""
        values = self._feature_values(X)
        return self._ensemble.traverser.leaves(values, thread_count(self.n_jobs))[:, 0]

    def get_depth(self) -> int:
        return int(self._ensemble.trees.depths()[0])

    def get_n_leaves(self) -> int:
        return int(self._ensemble.trees.is_leaf.sum())

    @property
    def _ensemble(self) -> TreeEnsemble:
        check_is_fitted(self, "_predictor")
        assert isinstance(self._predictor, TreeEnsemble)
        return self._predictor


class DecisionTreeClassifier(Classifier, _DecisionTree):
    """A CART classification tree with exact splits. Leaves hold class proportions."""

    criterion: ClassCriterion = "gini"
    class_weight: ClassWeight = None


class DecisionTreeRegressor(Regressor, _DecisionTree):
    """A CART regression tree with exact splits. Leaves hold the mean target."""

    criterion: RegressionCriterion = "squared_error"
