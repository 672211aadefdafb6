"""The `hist` method: bins are chosen once, and splits are read from histograms.

Only the smaller child's histogram is built. The larger one's is their parent's less that.
"""

import numpy as np
from numba import uint64

from woodlot.arrays import Integers
from woodlot.jit import inline, kernel
from woodlot.threads import run_all, spans
from woodlot.trees.boosting.agenda import Agenda, nodes_needed, open_batch, pair_children
from woodlot.trees.boosting.grower import BoostingGrower
from woodlot.trees.boosting.shards import Shard, build_histograms, divide_nodes
from woodlot.trees.boosting.sparse_histograms import AnyRows
from woodlot.trees.boosting.splitting import Scratch, draw_features, improve_split
from woodlot.trees.boosting.state import (
    GRADIENT,
    HESSIAN,
    NO_NODE,
    Rules,
    Sapling,
    Units,
    with_room,
)
from woodlot.trees.coding import Codebook
from woodlot.trees.intrinsics import add_pair
from woodlot.trees.sparse_coding import AnyCodes

_BATCH_BYTES = 2**24


class HistogramGrower(BoostingGrower):
    def _read_codebook(self) -> None:
        super()._read_codebook()
        rows, n_entries = self._rows, len(self._edges)
        self._histograms = np.empty((1, n_entries, 2), np.int64)
        self._scratches = [Scratch.allocate(rows.codebook) for _ in rows.shards]
        self._batch_size = min(self._batch_size, max(2, _BATCH_BYTES // self._histograms.nbytes))
        self._built = np.empty((len(rows.shards), self._batch_size, n_entries, 2), np.int64)

    def _make_room(self) -> None:
        super()._make_room()
        self._histograms = with_room(self._histograms, self._agenda.counts[0]["slots"])

    def _search(self, units: Units, pairs: Integers) -> None:
        self._rows.build_histograms(pairs, self._built)
        shares = spans(len(pairs), -(-len(pairs) // len(self._scratches)))

        def search(index: int) -> None:
            work = pairs, shares[index], self._built, self._histograms, self._scratches[index]
            _split_pairs(self._rows.codebook, self._rules, units, self.tree, *work)

        run_all(search, range(len(shares)), len(shares))

    def _advance(self, units: Units) -> bool:
        rows = self._rows
        if len(rows.shards) > 1:
            return super()._advance(units)
        # The same steps inside one kernel: on a small table, Python would take most of the time.
        table = rows.codebook, rows.codes, rows.row_major, rows.gradients, rows.shards[0]
        work = self._built, self._histograms, self._scratches[0]
        return _advance_alone(self._rules, units, self.tree, self._agenda, table, *work)


@kernel
def _advance_alone(
    rules: Rules,
    units: Units,
    tree: Sapling,
    agenda: Agenda,
    rows: tuple[Codebook, AnyCodes, AnyRows, Integers, Shard],
    built: Integers,
    histograms: Integers,
    scratch: Scratch,
) -> bool:
    """Advance until the tree is whole, or until Python must make room, and then return True."""
    codebook, codes, row_major, gradients, shard = rows
    count, branches = agenda.counts[0], tree.branches
    while count.slots <= len(histograms) and nodes_needed(agenda) <= len(branches):
        pairs, everything = agenda.pairs[: count.pairs], slice(0, count.pairs)
        build_histograms(shard, row_major, gradients, pairs, built[0])
        _split_pairs(codebook, rules, units, tree, pairs, everything, built, histograms, scratch)
        n_parents = open_batch(rules, units, branches, agenda, built.shape[1])
        if not n_parents:
            return False
        divide_nodes(shard, codes, tree, agenda.parents[:n_parents], agenda.row_counts)
        pair_children(rules, branches, agenda, n_parents)
    return True


@kernel
def _split_pairs(
    codebook: Codebook,
    rules: Rules,
    units: Units,
    tree: Sapling,
    pairs: Integers,
    share: slice,
    built: Integers,
    histograms: Integers,
    scratch: Scratch,
) -> None:
    """Find the splits of a share of the pairs of siblings.

    The shards' parts of the first one's histogram are in `built`. The second one's slot still
    holds their parent's.
    """
    for index in range(share.start, share.stop):
        pair = pairs[index]
        own = histograms[tree.branches[pair[0]].slot]
        for entry in range(len(own)):
            own[entry, GRADIENT] = own[entry, HESSIAN] = 0
        for shard in range(len(built)):
            _add_histogram(own, built[shard, index], 1)
        if pair[1] != NO_NODE:
            _add_histogram(histograms[tree.branches[pair[1]].slot], own, -1)
        for node in pair[: 1 if pair[1] == NO_NODE else 2]:
            histogram = histograms[tree.branches[node].slot]
            n_features = draw_features(rules, units, tree, node, scratch.features)
            for feature in scratch.features[:n_features]:
                sums = histogram[codebook.starts[feature] : codebook.starts[feature + 1]]
                n_codes = 0
                for code in range(len(sums)):
                    scratch.codes[uint64(n_codes)] = code
                    n_codes += sums[code, HESSIAN] != 0
                improve_split(codebook, rules, units, tree, node, feature, sums, n_codes, scratch)


@inline
def _add_histogram(total: Integers, part: Integers, sign: int) -> None:
    for entry in range(len(part)):
        add_pair(total, 2 * entry, sign * part[entry, GRADIENT], sign * part[entry, HESSIAN])
