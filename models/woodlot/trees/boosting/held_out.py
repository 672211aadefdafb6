"""Follows a boosting run's loss on rows that it does not learn from."""

from typing import NamedTuple, Self

import numpy as np

from woodlot.base.arrays import Floats
from woodlot.base.data import TrainingSet
from woodlot.runtime.jit import kernel
from woodlot.trees.boosting.losses import coded_loss
from woodlot.trees.boosting.scores import add_to_others
from woodlot.trees.boosting.shards import Shards, shard_at
from woodlot.trees.boosting.state import GrowingTree
from woodlot.trees.sparse_binning import AnyBins


class HeldOut(NamedTuple):
    codes: AnyBins
    shards: Shards
    targets: Floats
    weights: Floats
    scores: Floats
    losses: Floats
    """After each round."""

    @classmethod
    def of(cls, data: TrainingSet | None, codes: AnyBins, base: Floats, n_rounds: int) -> Self:
        targets, weights = (
            (np.zeros(0), np.zeros(0)) if data is None else (data.targets, data.weights)
        )
        targets, weights = np.asarray(targets, np.float64), np.require(weights, None, ["C", "W"])
        scores = np.repeat(base[:, None], len(targets), axis=1)
        shards = Shards.allocate(len(targets), 1)
        losses = np.empty(n_rounds if len(targets) else 0)
        return cls(codes, shards, targets, weights, scores, losses)


@kernel
def score_held_out(
    held_out: HeldOut, link: int, tree: GrowingTree, n_kept: int, index: int
) -> None:
    """Add the run's `index`th tree to the scores, and after a round's last, note the loss."""
    shard = shard_at(held_out.shards, 0)
    rows, scores = shard.rows, held_out.scores
    if not len(rows):
        return
    for row in range(len(rows)):
        rows[row] = row
    round_number, output = divmod(index, len(scores))
    add_to_others(shard, held_out.codes, tree, 0, n_kept, scores[output])
    if output == len(scores) - 1:
        held_out.losses[round_number] = coded_loss(link, scores, held_out.targets, held_out.weights)
