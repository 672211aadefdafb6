"""A preset is a complete set of parameters for one fit of second-order boosting."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from woodlot.base.arrays import Floats, Integers
from woodlot.base.data import TrainingSet
from woodlot.objectives import SecondOrderObjective
from woodlot.trees.binning import BinMapper
from woodlot.trees.boosting.state import TreeParams
from woodlot.trees.format import UNLIMITED

_REFERENCE_ROWS = 20_000
"""The presets' learning rates suit tables of up to this size."""


@dataclass(frozen=True)
class Preset:
    """The defaults are those of `extreme_boosting` when it is given `n_estimators`."""

    # These have the names and the meanings of `ExtremeBoosting`'s parameters.
    learning_rate: float = 0.05
    max_depth: int | None = 6
    max_leaves: int | None = None
    grow_policy: str = "depthwise"
    reg_lambda: float = 1.0
    reg_alpha: float = 0.0
    gamma: float = 0.0
    min_child_weight: float = 1.0
    subsample: float = 1.0
    colsample_bytree: float = 1.0
    colsample_bylevel: float = 1.0
    colsample_bynode: float = 1.0
    tree_method: str = "hist"
    max_bins: int = 255

    raw_base_score: Floats | None = None
    """None leaves it to the objective."""
    monotone: Integers | None = None
    """Each feature's constraint on the raw score."""
    has_fixed_rate: bool = True
    """False if tuning may trade a lower learning rate for more rounds."""

    # These make the choice of splits less greedy, against overfitting. See `TreeParams`.
    max_candidates: int = UNLIMITED
    gain_noise: float = 0.0
    category_penalty: float = 0.0

    def scaled_for(self, data: TrainingSet, objective: SecondOrderObjective) -> Self:
        """Adapt a preset to a table.

        `reg_lambda` and `min_child_weight` are read as numbers of rows, and converted to hessians.
        A large table tolerates a higher learning rate, and would otherwise need very many rounds.
        """
        row_hessian = float(data.weights[data.weights > 0].mean()) * objective.mean_hessian(data)
        rate_factor = min(max(1.0, data.n_rows / _REFERENCE_ROWS) ** 0.25, 3.0)
        return replace(
            self,
            learning_rate=self.learning_rate * rate_factor,
            reg_lambda=self.reg_lambda * row_hessian,
            min_child_weight=self.min_child_weight * row_hessian,
        )

    def tree_params(self, bin_mapper: BinMapper, max_step: float, seed: int) -> TreeParams:
        """Every value is cast, because another type would compile the kernels again."""
        sources = bin_mapper.sources
        per_tree = max(1, int(self.colsample_bytree * len(sources)))
        per_level = max(1, int(self.colsample_bylevel * per_tree))
        monotone = np.zeros_like(sources) if self.monotone is None else self.monotone[sources]
        return TreeParams(
            seed=int(np.random.default_rng(seed).integers(2**63)),
            subsample=float(self.subsample),
            max_depth=int(self.max_depth or UNLIMITED),
            max_leaves=int(self.max_leaves or UNLIMITED),
            best_first=self.grow_policy == "lossguide",
            reg_lambda=float(self.reg_lambda),
            reg_alpha=float(self.reg_alpha),
            gamma=float(self.gamma),
            min_child_weight=float(self.min_child_weight),
            learning_rate=float(self.learning_rate),
            max_step=float(max_step),
            features_per_tree=per_tree,
            features_per_level=per_level,
            features_per_node=max(1, int(self.colsample_bynode * per_level)),
            max_candidates=self.max_candidates,
            gain_noise=float(self.gain_noise),
            category_penalty=float(self.category_penalty),
            monotone=monotone,
            is_constrained=bool(self.reg_alpha or monotone.any() or max_step < math.inf),
        )


RANDOMISED = Preset(learning_rate=0.1, has_fixed_rate=False, gain_noise=1.0, category_penalty=1.0)
"""The starting point of every preset that is tuned."""
