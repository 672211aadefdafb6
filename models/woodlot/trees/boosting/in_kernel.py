"""Grows `hist` trees by the grower's own steps, but inside one kernel and many trees at a time.

Directing the steps from Python costs more than the work on all but the largest tables.
"""

from typing import NamedTuple

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.runtime.jit import inline, kernel
from woodlot.runtime.threads import run_all
from woodlot.trees.binning import BinMapper
from woodlot.trees.boosting import gradients, scores, shards
from woodlot.trees.boosting import spin_barrier as signals
from woodlot.trees.boosting.finishing import TreeBuffer, has_room, list_leaves, prune, write_tree
from woodlot.trees.boosting.frontier import Frontier, begin, nodes_needed, open_batch, pair_children
from woodlot.trees.boosting.held_out import HeldOut, score_held_out
from woodlot.trees.boosting.hist import HistogramGrower, Sums, split_pairs
from woodlot.trees.boosting.histograms import AnyRows
from woodlot.trees.boosting.rows import MemoryRows
from woodlot.trees.boosting.splitting import Scratch
from woodlot.trees.boosting.state import GrowingTree, Rules, Units
from woodlot.trees.sparse_binning import AnyBins

# What every shard is to do next, or else why the threads return to Python.
_BEGIN, _MEASURE, _START, _BUILD, _SEARCH, _DIVIDE, _ADD, _RETURN, _UNPACK = range(9)

_CONTROL = np.dtype(
    [(name, np.int64) for name in ("step", "tree", "stop", "batch", "parents", "leaves", "kept")]
    + [(name, np.float64) for name in ("gradient_unit", "hessian_unit", "chance_gain")]
)


class _Table(NamedTuple):
    bin_mapper: BinMapper
    edges: Floats
    codes: AnyBins
    row_major: AnyRows


class _Growth(NamedTuple):
    objective: gradients.Objective
    shards: shards.Shards
    tree: GrowingTree
    frontier: Frontier
    controls: Array
    """One record, which only the leader writes."""
    largest: Floats
    totals: Integers
    """Each shard's answers to `_MEASURE` and `_START`."""


class InKernelGrower(HistogramGrower[MemoryRows]):
    """A thread for each shard. The first leads: between steps, it decides on the next."""

    def _grow_some(self, stop: int) -> None:
        rows, n_shards = self._rows, self._rows.n_shards
        controls, counters = np.zeros(1, _CONTROL), signals.new_counters(n_shards)
        controls["tree"], controls["stop"] = self._n_grown, stop
        # Alone, one node at a time is quickest: its rows and histograms are still in the cache.
        controls["batch"] = self._batch_size if n_shards > 1 else 1
        answers = np.empty(n_shards), np.empty((n_shards, len(gradients.Totals._fields)), np.int64)
        table = _Table(rows.bin_mapper, self._edges, rows.codes, rows.row_major)
        growth = _Growth(
            rows.objective, rows.shards, self._tree, self._frontier, controls, *answers
        )
        shared = self._rules, table, growth, self._sums, self._held_out, self._buffer

        def run_thread(thread: int) -> None:
            try:
                _run_thread(counters, thread, self._scratches[thread], *shared)
            finally:
                if thread == 0:
                    signals.close(counters)

        run_all(run_thread, range(n_shards), n_shards)
        if controls["step"] == _UNPACK:
            rows.objective = rows.objective.unpacked()
        elif not self._buffer.counts[0]["trees"]:  # Making room would drop any that are there.
            self._make_room(nodes_needed(self._frontier))


@kernel
def _run_thread(
    counters: Integers,
    thread: int,
    scratch: Scratch,
    rules: Rules,
    table: _Table,
    growth: _Growth,
    sums: Sums,
    held_out: HeldOut,
    buffer: TreeBuffer,
) -> None:
    control, n_shares, number = growth.controls[0], len(growth.largest), 0
    while True:
        if thread == 0:
            signals.await_done(counters, number)
            control.step = _next_step(rules, table, growth, len(sums.histograms), held_out, buffer)
            number = signals.CLOSED if control.step >= _RETURN else signals.post(counters)
        else:
            number = signals.await_post(counters, number)
        if number == signals.CLOSED:
            return
        for offset in range(n_shares):  # Its own share first, whose rows are in its cache.
            share = (thread + offset) % n_shares
            if signals.claim(counters, number, share):
                _do_share(rules, table, growth, sums, share, scratch)
                signals.mark_done(counters, number, share)


@inline
def _do_share(
    rules: Rules, table: _Table, growth: _Growth, sums: Sums, share: int, scratch: Scratch
) -> None:
    objective, all_shards, tree, frontier, controls, largest, totals = growth
    control, shard = controls[0], shards.shard_at(all_shards, share)
    units = Units(control.gradient_unit, control.hessian_unit, control.chance_gain)
    pairs = frontier.pairs[: frontier.counts[0].pairs]
    if control.step == _MEASURE:
        largest[share] = shards.largest_gradient(shard, objective)
    elif control.step == _START:
        shards.start_tree(shard, objective, rules, control.tree, units, totals[share])
    elif control.step == _BUILD:
        shards.build_histograms(
            shard, table.row_major, objective.gradients, pairs, sums.built[share]
        )
    elif control.step == _SEARCH:
        split_pairs(table.bin_mapper, rules, units, tree, pairs, share, sums, scratch)
    elif control.step == _DIVIDE:
        shards.divide_nodes(shard, table.codes, tree, frontier.parents[: control.parents])
    else:
        own_scores = objective.scores[control.tree % len(objective.scores)]
        scores.add_tree(shard, table.codes, tree, control.leaves, control.kept, own_scores)


@inline
def _next_step(
    rules: Rules,
    table: _Table,
    growth: _Growth,
    n_slots: int,
    held_out: HeldOut,
    buffer: TreeBuffer,
) -> int:
    """Combine the shards' work on the last step. A tree that lacks room or bits is dropped."""
    objective, all_shards, tree, frontier, controls, largest, shard_totals = growth
    control, count, branches = controls[0], frontier.counts[0], tree.branches
    units = Units(control.gradient_unit, control.hessian_unit, control.chance_gain)
    if control.step == _MEASURE:
        control.gradient_unit, control.hessian_unit, _ = gradients.choose_units(objective, largest)
    if control.step in (_BEGIN, _MEASURE, _BUILD):
        return int(control.step + 1)
    if control.step == _ADD:
        score_held_out(held_out, objective.link, tree, control.kept, control.tree)
        control.tree += 1
        goes_on = control.tree < control.stop and has_room(buffer, len(branches))
        return _MEASURE if goes_on else _RETURN
    if control.step == _START:
        totals = gradients.add_totals(shard_totals)
        if gradients.is_too_coarse(objective, totals):
            return _UNPACK
        control.chance_gain = gradients.with_chance_gain(objective, units, totals).chance_gain
        begin(rules, units, branches, frontier, totals, control.tree)
    elif control.step == _DIVIDE:
        shards.count_sides(
            all_shards, tree, frontier.parents[: control.parents], frontier.row_counts
        )
        pair_children(rules, branches, frontier, control.parents)
    if count.slots > n_slots or nodes_needed(frontier) > len(branches):
        return _RETURN
    if count.pairs and control.step != _SEARCH:
        return _BUILD
    control.parents = open_batch(rules, units, branches, frontier, control.batch)
    if control.parents:
        return _DIVIDE
    control.leaves = list_leaves(tree, count.nodes)
    scores.weigh_leaves(all_shards, objective, tree, control.leaves)
    control.kept = prune(tree, count.nodes, rules.gamma)
    write_tree(tree, control.kept, objective, table.bin_mapper, table.edges, buffer)
    return _ADD
