"""One fit of second-order boosting, which `extreme_boosting` and `auto` share.

A `Preset` is the complete set of parameters for a fit. A `SecondOrderRun` bins the rows, picks the
grower for its tree method and table, and collects the trees.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from woodlot.base.arrays import Floats, Integers, positions_of
from woodlot.base.context import FitContext
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.learners.boosting.rounds import with_class_balance_of
from woodlot.objectives import SecondOrderObjective
from woodlot.predictor import RawScorePredictor
from woodlot.runtime.memory import release_unused_memory
from woodlot.trees.binning import BYTE_BINS, BinMapper, BinningParams, fit_bin_mapper
from woodlot.trees.boosting.blocks import BlockRows
from woodlot.trees.boosting.gradients import InitialScores, Quantiser, RowState
from woodlot.trees.boosting.grower import BoostingGrower, ValidationRows
from woodlot.trees.boosting.in_kernel import InKernelGrower
from woodlot.trees.boosting.memory_rows import MemoryRows
from woodlot.trees.boosting.state import TreeParams
from woodlot.trees.boosting.tree_methods import ApproxGrower, ExactGrower, HistGrower
from woodlot.trees.boosting.vector_grower import VectorLeafGrower
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.format import UNLIMITED, Trees
from woodlot.trees.sparse_binning import bin_any_features, to_any_bins

BINNING_SAMPLE_ROWS = 200_000
_MAX_CELLS_BINNED_TWICE = 2**28
"""`MemoryRows` holds the bins twice. Blocks take 40% less memory, and a quarter more time."""
_REFERENCE_ROWS = 20_000
"""The presets' learning rates suit tables of up to this size."""


@dataclass(frozen=True)
class Preset:
    """A fit's parameters. The defaults are those of `extreme_boosting` with `n_estimators`."""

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

    has_vector_leaves: bool = False
    """True for one tree a round for all of three or more classes. It loads the table."""
    shrinks_by_gain: bool = False
    """With vector leaves, True if a split barely moves the classes that gain little from it."""
    features: Integers | None = None
    """If given, the trees split only on these. The table must then be a plain array."""

    def scaled_for(self, data: TrainingSet, objective: SecondOrderObjective) -> Self:
        """Adapt a preset to a table.

        `reg_lambda` and `min_child_weight` are read as numbers of rows, and converted to hessians.
        A large table tolerates a higher learning rate, and would otherwise need very many rounds.
        """
        row_hessian = float(data.weights[data.weights > 0].mean()) * objective.mean_hessian(data)
        n_rows = data.n_rows * objective.information
        rate_factor = min(max(1.0, n_rows / _REFERENCE_ROWS) ** 0.25, 3.0)
        return replace(
            self,
            learning_rate=self.learning_rate * rate_factor,
            reg_lambda=self.reg_lambda * row_hessian,
            min_child_weight=self.min_child_weight * row_hessian,
        )

    def bin(
        self, table: FeatureMatrix, binning: BinningParams, n_threads: int
    ) -> tuple[BinMapper, Any]:
        """Bin the features that the trees may split on. They keep their positions in the table."""
        if self.features is None:
            return bin_any_features(table, binning, n_threads)
        bin_mapper, binned = bin_any_features(table.only(self.features), binning, n_threads)
        return bin_mapper._replace(sources=self.features[bin_mapper.sources]), binned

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


class SecondOrderRun:
    """The `TreeRun` of `extreme_boosting` and `auto`.

    `data` is already rebalanced, and `validation` is not. With an `init_model`, the run starts from
    that model's raw scores, and its own model holds only what is to be added to them.
    """

    def __init__(
        self,
        preset: Preset,
        objective: SecondOrderObjective,
        data: TrainingSet,
        validation: TrainingSet | None,
        max_rounds: int,
        context: FitContext,
        init_model: RawScorePredictor | None = None,
    ) -> None:
        if not data.weights.all():
            data = data.take(positions_of(data.weights > 0))
        if validation is not None:
            has_weight = validation.weights.any()
            validation = with_class_balance_of(data, validation) if has_weight else None
        base_score = preset.raw_base_score
        base_score = objective.base_score(data) if base_score is None else base_score
        self.initial_scores = InitialScores(base_score, init_model)
        self.max_rounds, self.objective, self._trees = max_rounds, objective, list[Trees]()
        self._trees_per_round = 1 if preset.has_vector_leaves else len(base_score)
        make_grower = self._make_vector_grower if preset.has_vector_leaves else self._make_grower
        self._grower = make_grower(preset, data, validation, context)
        self.validation_losses = self._grower.validation_losses

    def advance(self, n_rounds: int) -> list[Trees]:
        grown = self._grower.grow(n_rounds * self._trees_per_round)
        self._trees += grown
        return grown

    def model(self, n_rounds: int) -> TreeEnsemble:
        """The model after the first `n_rounds` rounds."""
        base, init_model = self.initial_scores
        trees = Trees.concatenate(self._trees).take(np.arange(n_rounds * self._trees_per_round))
        base = base if init_model is None else np.zeros_like(base)
        return TreeEnsemble(trees, base, 1.0, self.objective.link.name)

    def _make_vector_grower(
        self, preset: Preset, data: TrainingSet, validation: TrainingSet | None, context: FitContext
    ) -> VectorLeafGrower:
        data, n_threads = data.in_memory(), context.n_threads
        validation = data.take(np.arange(0)) if validation is None else validation.in_memory()
        binning = BinningParams(int(preset.max_bins), BYTE_BINS - 1, BINNING_SAMPLE_ROWS)
        bins = preset.bin(data.features, binning, n_threads)
        params = preset.tree_params(bins[0], math.inf, context.seed)
        return VectorLeafGrower(
            data,
            validation,
            bins,
            self.initial_scores,
            params,
            self.max_rounds,
            n_threads,
            preset.shrinks_by_gain,
        )

    def _make_grower(
        self, preset: Preset, data: TrainingSet, validation: TrainingSet | None, context: FitContext
    ) -> BoostingGrower[Any]:
        objective, features, n_threads = self.objective, data.features, context.n_threads
        is_exact, max_bins = preset.tree_method == "exact", int(preset.max_bins)
        binning = BinningParams(max_categories=BYTE_BINS - 1)
        if not is_exact:
            binning = replace(binning, max_bins=max_bins, sample_rows=BINNING_SAMPLE_ROWS)
        quantiser = Quantiser.of(objective, data.weights, may_pack=not is_exact)
        initial_scores = self.initial_scores
        held_values = features.values[:0] if validation is None else validation.features.values

        def bin_validation(bin_mapper: BinMapper) -> ValidationRows:
            bins = to_any_bins(bin_mapper, held_values, n_threads)
            scores = initial_scores.for_rows(held_values, n_threads)
            return ValidationRows.of(objective, validation, bins, scores, self.max_rounds)

        is_huge = features.is_streamed and features.values.size > _MAX_CELLS_BINNED_TWICE
        if features.is_out_of_core or is_huge:
            assert preset.tree_method == "hist"
            bin_mapper = fit_bin_mapper(features, binning, n_threads)
            params = preset.tree_params(bin_mapper, objective.max_step, context.seed)
            held = bin_validation(bin_mapper)
            blocks = BlockRows(data, bin_mapper, initial_scores, objective, params, quantiser)
            return HistGrower(blocks, held, params, quantiser, n_threads)

        bin_mapper, binned = preset.bin(features, binning, n_threads)
        if features.is_streamed:
            release_unused_memory()  # The row groups' bins, which have been joined.
        params = preset.tree_params(bin_mapper, objective.max_step, context.seed)
        held = bin_validation(bin_mapper)
        scores = initial_scores.for_rows(features.values, n_threads)
        state = RowState.of(objective, data.targets, np.ascontiguousarray(data.weights), scores)
        rows = MemoryRows(features, bin_mapper, binned, state, params, n_threads)
        if preset.tree_method == "approx":
            return ApproxGrower(rows, held, params, quantiser, n_threads, max_bins, held_values)
        grower_class = ExactGrower if is_exact else InKernelGrower
        return grower_class(rows, held, params, quantiser, n_threads)
