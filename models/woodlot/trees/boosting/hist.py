"""The `hist` method: bins are chosen once, and splits are read from histograms.

Only the smaller child's histogram is built. The larger one's is their parent's less that.
"""

from typing import NamedTuple

import numpy as np

from woodlot.base.arrays import Integers
from woodlot.runtime.jit import inline, kernel
from woodlot.runtime.threads import run_all
from woodlot.trees.binning import BinMapper
from woodlot.trees.boosting.grower import BoostingGrower, Source
from woodlot.trees.boosting.splitting import Scratch, draw_features, improve_split
from woodlot.trees.boosting.state import (
    GRADIENT,
    HESSIAN,
    NO_NODE,
    GrowingTree,
    Rules,
    Units,
    with_room,
)
from woodlot.trees.occupied_bins import take_flagged_bins
from woodlot.trees.simd import add_pair

_BATCH_BYTES = 2**24
_FIRST_SLOTS = 8
_STRETCH_ENTRIES = 512  # Of a histogram: they stay in the cache from one sum to the next.


class Sums(NamedTuple):
    built: Integers
    """Each shard's part of the histogram of each pair's first node."""
    histograms: Integers
    """By slot. That of a pair's second node starts as their parent's."""


class HistogramGrower(BoostingGrower[Source]):
    def _read_bin_mapper(self) -> None:
        super()._read_bin_mapper()
        rows, n_entries = self._rows, len(self._edges)
        histograms = np.empty((_FIRST_SLOTS, n_entries, 2), np.int64)
        self._scratches = [Scratch.allocate(rows.bin_mapper) for _ in range(rows.n_shards)]
        self._batch_size = min(self._batch_size, max(2, _BATCH_BYTES // histograms[0].nbytes))
        built = np.empty((rows.n_shards, self._batch_size, n_entries, 2), np.int64)
        self._sums = Sums(built, histograms)

    def _make_room(self, n_nodes: int) -> None:
        super()._make_room(n_nodes)
        histograms = with_room(self._sums.histograms, self._frontier.counts[0]["slots"])
        self._sums = self._sums._replace(histograms=histograms)

    def _search(self, units: Units, pairs: Integers) -> None:
        self._rows.build_histograms(pairs, self._sums.built)
        rows, shares = self._rows, range(self._rows.n_shards)

        def search(share: int) -> None:
            work = pairs, share, self._sums, self._scratches[share]
            split_pairs(rows.bin_mapper, self._rules, units, self._tree, *work)

        run_all(search, shares, len(shares))


@kernel
def split_pairs(
    bin_mapper: BinMapper,
    rules: Rules,
    units: Units,
    tree: GrowingTree,
    pairs: Integers,
    share: int,
    sums: Sums,
    scratch: Scratch,
) -> None:
    """Find the splits of one thread's share of the pairs of siblings."""
    for index in range(share, len(pairs), len(sums.built)):
        first, second = pairs[index, 0], pairs[index, 1]
        for start in range(0, sums.histograms.shape[1], _STRETCH_ENTRIES):
            stretch = slice(start, start + _STRETCH_ENTRIES)
            own = sums.histograms[tree.branches[first].slot][stretch]
            _copy_histogram(own, sums.built[0, index][stretch])
            for shard in range(1, len(sums.built)):
                _add_histogram(own, sums.built[shard, index][stretch], 1)
            if second != NO_NODE:
                _add_histogram(sums.histograms[tree.branches[second].slot][stretch], own, -1)
        for node in pairs[index][: 1 if second == NO_NODE else 2]:
            histogram = sums.histograms[tree.branches[node].slot]
            n_features = draw_features(rules, units, tree, node, scratch.features)
            for feature in scratch.features[:n_features]:
                bins = histogram[bin_mapper.starts[feature] : bin_mapper.starts[feature + 1]]
                for code in range(len(bins)):
                    scratch.marks.bins[code] = bins[code, HESSIAN] != 0
                n_codes = take_flagged_bins(scratch.marks, len(bins), scratch.codes)
                improve_split(bin_mapper, rules, units, tree, node, feature, bins, n_codes, scratch)


@inline
def _copy_histogram(copy: Integers, source: Integers) -> None:
    for entry in range(len(source)):
        copy[entry, GRADIENT], copy[entry, HESSIAN] = (
            source[entry, GRADIENT],
            source[entry, HESSIAN],
        )


@inline
def _add_histogram(total: Integers, part: Integers, sign: int) -> None:
    for entry in range(len(part)):
        add_pair(total, 2 * entry, sign * part[entry, GRADIENT], sign * part[entry, HESSIAN])
