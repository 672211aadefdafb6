"""Second-order boosting under way: on one set of rows, or on several folds in step."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import methodcaller
from typing import Any

import numpy as np

from woodlot.base.arrays import Floats, Integers, positions_of
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.learners.boosting.rounds import Patience, time_is_up, weighted_like
from woodlot.runtime.threads import run_all
from woodlot.trees.binning import BYTE_BINS, BinMapper, BinningParams, fit_bin_mapper
from woodlot.trees.boosting import losses
from woodlot.trees.boosting.approx import ApproxGrower
from woodlot.trees.boosting.block_rows import BlockRows
from woodlot.trees.boosting.exact import ExactGrower
from woodlot.trees.boosting.gradients import Objective, Start
from woodlot.trees.boosting.grower import BoostingGrower
from woodlot.trees.boosting.held_out import HeldOut
from woodlot.trees.boosting.hist import HistogramGrower
from woodlot.trees.boosting.in_kernel import InKernelGrower
from woodlot.trees.boosting.rows import MemoryRows
from woodlot.trees.boosting.state import Rules
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.format import UNLIMITED, Trees
from woodlot.trees.sparse_binning import bin_any_features, to_any_bins

BINNING_SAMPLE_ROWS = 200_000
_SECONDS_AT_ONCE = 0.05  # Between looks at the clock. It cannot change the model.


@dataclass(frozen=True)
class Recipe:
    """How trees are grown. The first group are `ExtremeBoosting`'s parameters."""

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

    base: Floats | None = None
    """The raw scores to start from, if not the best constant."""
    directions: Integers | None = None
    has_fixed_rate: bool = True

    # See `Rules`. These three trade a split's gain for less overfitting.
    max_cuts: int = UNLIMITED
    score_noise: float = 0.0
    category_penalty: float = 0.0

    def rules(self, bin_mapper: BinMapper, seed: int) -> Rules:
        sources = bin_mapper.sources
        per_tree = max(1, int(self.colsample_bytree * len(sources)))
        per_level = max(1, int(self.colsample_bylevel * per_tree))
        directions = np.zeros_like(sources) if self.directions is None else self.directions[sources]
        return Rules(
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
            features_per_tree=per_tree,
            features_per_level=per_level,
            features_per_node=max(1, int(self.colsample_bynode * per_level)),
            max_cuts=self.max_cuts,
            score_noise=float(self.score_noise),
            category_penalty=float(self.category_penalty),
            directions=directions,
            is_constrained=bool(self.reg_alpha or directions.any()),
        )


class BoostingRun:
    """`data` has had its treatments for imbalance, and `held_out` has not.

    With an `init_model`, whose trees stay as they are, there can be no held-out rows.
    """

    def __init__(
        self,
        recipe: Recipe,
        data: TrainingSet,
        held_out: TrainingSet | None,
        most_rounds: int,
        context: FitContext,
        init_model: TreeEnsemble | None = None,
    ) -> None:
        assert init_model is None or held_out is None
        if not data.weights.all():
            data = data.take(positions_of(data.weights > 0))
        if held_out is not None:
            held_out = weighted_like(held_out, data) if held_out.weights.any() else None
        self.most_rounds, self.link = most_rounds, losses.link_for(data.n_classes)
        self.base = losses.best_constant(data) if recipe.base is None else recipe.base
        self._init_model, self._trees = init_model, list[Trees]()
        self._grower, self.losses = self._start(recipe, data, held_out, context)
        """After each round, on the held-out rows. Empty without any."""

    def advance(self, n_rounds: int) -> None:
        self._trees += self._grower.grow(n_rounds * len(self.base))

    def model(self, n_rounds: int) -> TreeEnsemble:
        trees = Trees.concatenate(self._trees).take(np.arange(n_rounds * len(self.base)))
        if self._init_model is None:
            return TreeEnsemble(trees, self.base, 1.0, self.link)
        return replace(self._init_model, trees=Trees.concatenate([self._init_model.trees, trees]))

    def _start(
        self, recipe: Recipe, data: TrainingSet, held_out: TrainingSet | None, context: FitContext
    ) -> tuple[BoostingGrower[Any], Floats]:
        is_exact, max_bins = recipe.tree_method == "exact", int(recipe.max_bins)
        resolution, n_threads = BinningParams(max_categories=BYTE_BINS - 1), context.n_threads
        if not is_exact:
            resolution = replace(resolution, max_bins=max_bins, sample_rows=BINNING_SAMPLE_ROWS)
        objective = Objective.without_rows(data, may_pack=not is_exact)
        start = Start(self.base, self._init_model)
        held_values = data.features.values[:0] if held_out is None else held_out.features.values

        def watch(bin_mapper: BinMapper) -> HeldOut:
            codes = to_any_bins(bin_mapper, held_values, n_threads)
            return HeldOut.of(held_out, codes, self.base, self.most_rounds)

        if data.features.is_streamed:
            assert recipe.tree_method == "hist"
            bin_mapper = fit_bin_mapper(data.features, resolution, n_threads)
            rules, watched = recipe.rules(bin_mapper, context.seed), watch(bin_mapper)
            blocks = BlockRows(data, bin_mapper, start, objective, rules)
            return HistogramGrower(blocks, watched, rules, n_threads), watched.losses
        bin_mapper, codes = bin_any_features(data.features, resolution, n_threads)
        rules, watched = recipe.rules(bin_mapper, context.seed), watch(bin_mapper)
        objective = objective.with_rows(data, start.scores(data.features.values, n_threads))
        rows = MemoryRows(data.features, bin_mapper, codes, objective, n_threads)
        if recipe.tree_method == "approx":
            grower = ApproxGrower(rows, watched, rules, n_threads, max_bins, held_values)
            return grower, watched.losses
        kind = ExactGrower if is_exact else InKernelGrower
        return kind(rows, watched, rules, n_threads), watched.losses


def boost_in_step(runs: Sequence[BoostingRun], patience: Patience, context: FitContext) -> int:
    """Advance the runs until their mean held-out loss stops falling. Returns the best length."""
    done, most_rounds, started = 0, runs[0].most_rounds, time.monotonic()
    context = context.after_preparation()
    watched = [run.losses for run in runs if len(run.losses)]
    while done < most_rounds and not (done and time_is_up(context)):
        most_at_once = 1 + int(_SECONDS_AT_ONCE * done / (time.monotonic() - started + 1e-6))
        # No more than the patience that is left, so that no round is grown in vain.
        n_rounds = min(most_rounds - done, done + 1, most_at_once, patience.rounds_left)
        run_all(methodcaller("advance", n_rounds), runs, context.n_threads)
        new_losses = [losses[done : done + n_rounds] for losses in watched]
        done += n_rounds
        context.report_progress(done / most_rounds)
        if watched and any(map(patience.runs_out_after, np.mean(new_losses, axis=0).tolist())):
            break
    return patience.best_round + 1 if watched else done
