"""Two-stage traversal, for large trees and many rows, as in a forest.

Most of a path runs through the few splits that many training rows reached. Those are applied
split-wise, and only the rows that are not yet at a leaf go on row-wise.
"""

import numpy as np

from woodlot.base.arrays import Integers
from woodlot.trees.format import Trees
from woodlot.trees.predict.cells import Cells
from woodlot.trees.predict.outputs import TraversalOutputs
from woodlot.trees.predict.row_wise import RowWise
from woodlot.trees.predict.split_wise import SplitWise

_TOP_SPLITS = 512
_MAX_STARTS = 2**22


class TwoStage:
    """Trees prepared for both stages. `features` lists the features that they use."""

    def __init__(self, trees: Trees, row_wise: RowWise) -> None:
        tops = Trees.concatenate([_top_of(tree) for tree in trees.unstack()])
        self.tops = SplitWise(tops, node_labels=tops.values[:, 0])
        self._row_wise, self._n_trees, self.features = row_wise, len(trees), row_wise.features
        self._top_columns = _positions_in(self.features, self.tops.features)
        self.chunk_rows = min(
            max(row_wise.chunk_rows, SplitWise.chunk_rows), 1 + _MAX_STARTS // len(trees)
        )

    def run(self, cells: Cells, outputs: TraversalOutputs) -> None:
        """Traverse a chunk, whose columns are `features`."""
        starts = np.empty((self._n_trees, cells.n_rows), np.int32)
        top_cells = cells._replace(column_starts=cells.column_starts[self._top_columns])
        self.tops.run(top_cells, outputs._replace(sums=np.empty((cells.n_rows, 0)), leaves=starts))
        self._row_wise.run(cells, outputs, starts)


def _top_of(tree: Trees) -> Trees:
    """The tree's heaviest splits. A node's value is its index in the whole tree."""
    weights = np.where(tree.is_leaf, -1.0, tree.nodes["weight"])
    lightest = np.sort(weights)[-_TOP_SPLITS - 1] if len(weights) > _TOP_SPLITS else -1.0
    return tree.with_values(np.arange(len(weights), dtype=float)[:, None]).collapse(
        weights <= lightest
    )


def _positions_in(whole: Integers, some: Integers) -> Integers:
    order = np.argsort(whole)
    return order[np.searchsorted(whole, some, sorter=order)]
