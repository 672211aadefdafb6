"""The `exact` method: every distinct value is a candidate.

Each value has its own code, so a histogram would be as large as the table. Instead a node's rows
are tallied one feature at a time, and only the codes that occur are scanned.
"""

import queue
from typing import NamedTuple

import numpy as np

from woodlot.base.arrays import Integers
from woodlot.runtime.jit import kernel
from woodlot.runtime.threads import run_all
from woodlot.trees.binning import BinMapper, gather_bins
from woodlot.trees.boosting.grower import BoostingGrower
from woodlot.trees.boosting.rows import MemoryRows
from woodlot.trees.boosting.splitting import Scratch, draw_features, improve_split
from woodlot.trees.boosting.state import (
    GRADIENT,
    HESSIAN,
    NO_NODE,
    GrowingTree,
    Rules,
    Units,
    pair_of,
)
from woodlot.trees.occupied_bins import flag_bins, take_flagged_bins
from woodlot.trees.simd import add_pair
from woodlot.trees.sparse_binning import AnyBins

_MIN_CELLS_TO_THREAD = 50_000


class _Tally(NamedTuple):
    row_codes: Integers
    row_pairs: Integers
    sums: Integers
    scratch: Scratch

    @classmethod
    def allocate(cls, bin_mapper: BinMapper, n_rows: int) -> "_Tally":
        max_codes = int(np.diff(bin_mapper.starts).max())
        return cls(
            np.empty(n_rows, np.uint32),
            np.empty((n_rows, 2), np.int64),
            np.zeros((max_codes, 2), np.int64),
            Scratch.allocate(bin_mapper),
        )


class ExactGrower(BoostingGrower[MemoryRows]):
    """Threads take whole nodes."""

    def _read_bin_mapper(self) -> None:
        super()._read_bin_mapper()
        features = self._rows.features
        if features.n_rows * features.n_features < _MIN_CELLS_TO_THREAD:
            self._n_threads = 1
        self._tallies: queue.SimpleQueue[_Tally] = queue.SimpleQueue()
        for _ in range(self._n_threads):
            self._tallies.put(_Tally.allocate(self._rows.bin_mapper, features.n_rows))

    def _search(self, units: Units, pairs: Integers) -> None:
        rows = self._rows

        def search(node: int) -> None:
            tally = self._tallies.get()
            table = rows.bin_mapper, rows.codes, rows.objective.gradients
            try:
                _split_node(*table, self._rules, units, self._tree, node, rows.in_node(node), tally)
            finally:
                self._tallies.put(tally)

        run_all(search, pairs[pairs != NO_NODE].tolist(), self._n_threads)


@kernel
def _split_node(
    bin_mapper: BinMapper,
    codes: AnyBins,
    gradients: Integers,
    rules: Rules,
    units: Units,
    tree: GrowingTree,
    node: int,
    rows: Integers,
    tally: _Tally,
) -> None:
    row_codes, row_pairs, sums, scratch = tally
    for position in range(len(rows)):
        pair = pair_of(gradients, rows[position])
        row_pairs[position, GRADIENT], row_pairs[position, HESSIAN] = pair
    for feature in scratch.features[: draw_features(rules, units, tree, node, scratch.features)]:
        gather_bins(codes, feature, rows, row_codes)
        for position in range(len(rows)):
            gradient, hessian = row_pairs[position, GRADIENT], row_pairs[position, HESSIAN]
            add_pair(sums, 2 * row_codes[position], gradient, hessian)
        flag_bins(scratch.marks, row_codes[: len(rows)])
        n_possible = bin_mapper.starts[feature + 1] - bin_mapper.starts[feature]
        n_codes = take_flagged_bins(scratch.marks, n_possible, scratch.codes)
        improve_split(bin_mapper, rules, units, tree, node, feature, sums, n_codes, scratch)
        for code in scratch.codes[:n_codes]:
            sums[code, GRADIENT] = sums[code, HESSIAN] = 0
