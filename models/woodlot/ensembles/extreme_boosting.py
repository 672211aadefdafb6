"""Regularised second-order boosting: XGBoost's method (Chen and Guestrin 2016)."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field
from scipy.special import logit

from woodlot.arrays import Floats
from woodlot.context import FitContext
from woodlot.data import TrainingSet
from woodlot.ensembles.early_stopping import Patience, weighted_like
from woodlot.ensembles.rounds import time_is_up
from woodlot.errors import InputError
from woodlot.evaluation.splits import holdout
from woodlot.learner import Classifier, ClassWeight, Learner, Regressor
from woodlot.parameters import Count, NotNegative, Positive, Share, TreeCount, about
from woodlot.trees.boosting import losses
from woodlot.trees.boosting.grower import BoostingGrower
from woodlot.trees.boosting.rows import MemoryRows
from woodlot.trees.boosting.scores import add_walked_values
from woodlot.trees.boosting.state import Rules
from woodlot.trees.coding import BYTE_CODES, Resolution, coded, encode
from woodlot.trees.decision_tree import PartialShare
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.format import UNLIMITED, Trees

_ROWS_FOR_BINS = 200_000

Limit = Annotated[int, Field(ge=0, le=2**31 - 1)]


class ExtremeBoosting(Learner):
    _sets_rows_aside: ClassVar[bool] = True

    n_estimators: Annotated[TreeCount, about("The number of boosting rounds.")] = 300
    learning_rate: Annotated[Positive, about("The share of each tree's step that is taken.")] = 0.05
    max_depth: Annotated[Limit | None, about("The deepest level; 0 or null is no limit.")] = 6
    max_leaves: Annotated[Limit | None, about("The most leaves; 0 or null is no limit.")] = None
    grow_policy: Annotated[
        Literal["depthwise", "lossguide"],
        about("Under max_leaves, split the shallowest nodes first, or those that gain most."),
    ] = "depthwise"
    reg_lambda: Annotated[NotNegative, about("The L2 penalty on leaf values.")] = 1.0
    reg_alpha: Annotated[NotNegative, about("The L1 penalty on leaf values.")] = 0.0
    gamma: Annotated[
        NotNegative, about("Splits that gain less are pruned, from the bottom up.")
    ] = 0.0
    min_child_weight: Annotated[NotNegative, about("The least sum of hessians in a leaf.")] = 1.0
    base_score: Annotated[
        float | None,
        about("The starting value, or probability of the positive class; null is the mean."),
    ] = None
    subsample: Annotated[Share, about("The share of rows drawn for each round.")] = 1.0
    colsample_bytree: Annotated[Share, about("The share of features for each tree.")] = 1.0
    colsample_bylevel: Annotated[Share, about("The share of those for each level.")] = 1.0
    colsample_bynode: Annotated[Share, about("The share of those for each split.")] = 1.0
    max_bins: Annotated[int, Field(ge=2, le=255), about("The most bins for a feature.")] = 255
    early_stopping_rounds: Annotated[
        Count | None,
        about("Stop after so many rounds without a better loss on rows set aside; keep the best."),
    ] = None
    validation_fraction: Annotated[
        PartialShare, about("The share of rows set aside for early stopping.")
    ] = 0.15

    def check_data(self, data: TrainingSet) -> None:
        super().check_data(data)
        if data.n_classes and self.base_score is not None and not 0 < self.base_score < 1:
            message = f"base_score is a probability, above 0 and below 1, not {self.base_score}"
            raise InputError("invalid_parameter", message)

    def _learn(self, data: TrainingSet, context: FitContext) -> TreeEnsemble:
        if self.early_stopping_rounds is None:
            return self.boost(data, None, context)
        kept, set_aside = holdout(data, self.validation_fraction, context.seed)
        return self.boost(data.take(kept), data.take(set_aside), context)

    def boost(
        self, data: TrainingSet, held_out: TrainingSet | None, context: FitContext
    ) -> TreeEnsemble:
        """Boost on `data`, stopping early by the loss on `held_out`."""
        data = self._treated(data)
        if not data.weights.all():
            data = data.take(np.flatnonzero(data.weights))
        link, base = losses.link_for(data.n_classes), self._base(data)
        if held_out is not None and held_out.weights.any():
            held_out = weighted_like(held_out, data)
        else:
            held_out = None
        patience = Patience(self.early_stopping_rounds or self.n_estimators)
        trees: list[Trees] = []
        for done, (grown, loss) in enumerate(self._rounds(data, held_out, base, context), 1):
            trees += grown
            context.report(done / self.n_estimators)
            if held_out is not None and patience.runs_out_after(loss):
                break
            if done < self.n_estimators and time_is_up(context):
                break
        self.best_iteration_ = patience.best_round if held_out is not None else done - 1
        self.validation_losses_ = np.array(patience.losses)
        best_trees = Trees.concatenate(trees[: (self.best_iteration_ + 1) * len(base)])
        return TreeEnsemble(best_trees, base, 1.0, link)

    def _rounds(
        self, data: TrainingSet, held_out: TrainingSet | None, base: Floats, context: FitContext
    ) -> Iterator[tuple[list[Trees], float]]:
        """Each round's trees, and the held-out loss after it."""
        resolution = Resolution(int(self.max_bins), BYTE_CODES - 1, _ROWS_FOR_BINS)
        codebook, codes = coded(data.features, resolution, context.n_threads)
        rows, rules = MemoryRows(data, codebook, codes, base, context.n_threads), self._rules(data)
        grower = BoostingGrower(rows, rules)
        if held_out is not None:
            held_codes = encode(codebook, held_out.features.values, context.n_threads)
            held_rows = np.arange(held_out.n_rows, dtype=np.uint32)
            held_scores = np.repeat(base[:, None], held_out.n_rows, axis=1)
        random = np.random.default_rng(context.seed)
        for _ in range(self.n_estimators):
            round_key, *tree_keys = random.integers(2**63, size=1 + len(base)).tolist()
            rows.start_round(round_key, float(self.subsample))
            grown = []
            for output, key in enumerate(tree_keys):
                tree, sapling = grower.grow(output, key)
                grown.append(tree)
                if held_out is not None:
                    add_walked_values(
                        held_codes, sapling, held_rows, held_rows.copy(), held_scores[output]
                    )
            loss = np.nan
            if held_out is not None:
                link = losses.link_for(data.n_classes)
                loss = losses.mean_loss(link, held_scores, held_out.targets, held_out.weights)
            yield grown, loss

    def _base(self, data: TrainingSet) -> Floats:
        if self.base_score is None:
            return losses.best_constant(data)
        if data.n_classes == 2:
            return np.array([logit(self.base_score) * (1 if data.positive_index else -1)])
        return np.zeros(data.n_classes) if data.n_classes else np.array([float(self.base_score)])

    def _rules(self, data: TrainingSet) -> Rules:
        per_tree = max(1, int(self.colsample_bytree * data.features.n_features))
        per_level = max(1, int(self.colsample_bylevel * per_tree))
        directions = np.zeros(data.features.n_features, np.int64)
        return Rules(
            max_depth=int(self.max_depth or UNLIMITED),
            max_leaves=int(self.max_leaves or UNLIMITED),
            best_first=self.grow_policy == "lossguide",
            reg_lambda=float(self.reg_lambda),
            reg_alpha=float(self.reg_alpha),
            gamma=float(self.gamma),
            min_child_weight=float(self.min_child_weight),
            learning_rate=float(self.learning_rate),
            features_per_tree=per_tree,
            features_per_level=per_level,
            features_per_node=max(1, int(self.colsample_bynode * per_level)),
            directions=directions,
            is_constrained=bool(self.reg_alpha or directions.any()),
        )


class ExtremeBoostingClassifier(Classifier, ExtremeBoosting):
    """Boosted trees that lower the log loss."""

    class_weight: ClassWeight = None
    scale_pos_weight: Annotated[
        Positive, about("A factor on the weight of the positive class of two.")
    ] = 1.0

    def _class_weighted(self, data: TrainingSet) -> TrainingSet:
        data = super()._class_weighted(data)
        if self.scale_pos_weight == 1:
            return data
        if data.n_classes != 2:
            message = "scale_pos_weight needs exactly two classes; use class_weight instead"
            raise InputError("invalid_parameter", message)
        factors = np.where(data.targets == data.positive_index, self.scale_pos_weight, 1.0)
        return replace(data, weights=data.weights * factors)


class ExtremeBoostingRegressor(Regressor, ExtremeBoosting):
    """Boosted trees that lower the squared error."""
