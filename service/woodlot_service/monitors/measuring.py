"""Reads what a report needs of one model's logged rows: their outputs, and their bin counts."""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import add

import numpy as np
import pyarrow as pa

from woodlot.base.arrays import Array, Integers
from woodlot.base.data import FeatureMatrix
from woodlot.evaluation import REPORTED_COVERAGE, HeldOutScores
from woodlot.monitoring.histograms import N_BINS, BinCounts
from woodlot.monitoring.inputs import encode_typed
from woodlot.monitoring.reference import Reference
from woodlot.schema import Schema
from woodlot_service.monitors.joined import JoinedLog, Run, Selection
from woodlot_service.monitors.log import Log, Outputs, Segment
from woodlot_service.monitors.monitored import MonitoredModel

_MAX_ROWS_WITH_BOUNDS = 100_000


class SegmentReader:
    """Keeps the last segment's outputs and cells, since consecutive runs often share one."""

    def __init__(self, log: Log, schema: Schema) -> None:
        self._log, self._schema = log, schema
        self._outputs: dict[int, Outputs] = {}
        self._cells: dict[int, pa.Table] = {}

    def outputs(self, segment: Segment, rows: slice | Integers) -> Outputs:
        if segment.serial not in self._outputs:
            self._outputs = {segment.serial: self._log.outputs(segment)}
        return self._outputs[segment.serial].take(rows)

    def features(self, segment: Segment, rows: Integers) -> FeatureMatrix:
        inputs = self._schema.inputs
        if segment.serial not in self._cells:
            self._cells = {segment.serial: self._log.cells(segment, [c.name for c in inputs])}
        return encode_typed(self._schema, self._cells[segment.serial].take(rows))


class SampledRows:
    """The outputs of the `wanted` rows of some runs, which are read in one pass."""

    def __init__(
        self,
        joined: JoinedLog,
        monitored: MonitoredModel,
        runs: Sequence[Run],
        wanted: Iterable[Integers],
        *,
        with_bounds: bool = False,
    ) -> None:
        self._joined, self._settings = joined, monitored.settings
        is_wanted = np.zeros(len(joined.times), bool)
        for positions in wanted:
            is_wanted[positions] = True
        self._positions = np.flatnonzero(is_wanted)
        self._score_sums: dict[Run, float] = {}
        # The log holds no prediction intervals, and computing them takes the rows' cells.
        conformal = monitored.model.conformal
        with_bounds &= sum(len(run.rows) for run in runs) <= _MAX_ROWS_WITH_BOUNDS
        reader, parts = SegmentReader(joined.log, monitored.model.schema), []
        for run in sorted(runs, key=lambda run: run.rows.start):
            self._score_sums[run] = _sum_scores(reader.outputs(run.segment, run.in_segment))
            rows = np.flatnonzero(is_wanted[run.rows.start : run.rows.stop]) + run.in_segment.start
            outputs = reader.outputs(run.segment, rows)
            part = {name: each for name, each in outputs._asdict().items() if each is not None}
            if with_bounds and conformal and conformal.supports(REPORTED_COVERAGE):
                part["lower"], part["upper"] = np.full((2, len(rows)), np.nan)
                if run.n_labelled:
                    values = reader.features(run.segment, rows).values
                    part["lower"], part["upper"] = conformal.bounds(
                        values, outputs.scores_or_rates(), outputs.exposure, REPORTED_COVERAGE
                    )
            parts.append(part)
        self._outputs = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def outputs(self, positions: Integers) -> dict[str, Array]:
        """Fields of `HeldOutScores`."""
        rows = np.searchsorted(self._positions, positions)
        return {name: values[rows] for name, values in self._outputs.items()}

    def labelled(self, positions: Integers) -> HeldOutScores:
        actual = self._joined.actual(positions, self._settings.target)
        return self._settings.scores(actual, self.outputs(positions))

    def mean_score(self, selection: Selection) -> float:
        """Over all the selection's rows, and not only the wanted ones."""
        return sum(self._score_sums[run] for run in selection.runs) / selection.n_rows


def _sum_scores(outputs: Outputs) -> float:
    scores = outputs.predicted if outputs.scores is None else outputs.scores
    if scores.ndim == 2:
        scores = scores[np.arange(len(scores)), outputs.predicted]
    with np.errstate(over="ignore"):
        return float(scores.sum())


class BinCounter:
    """Adds up the stored counts of whole segments, and counts the cells of any other run."""

    def __init__(self, log: Log, schema: Schema, reference: Reference) -> None:
        self._log, self._reference, self._reader = log, reference, SegmentReader(log, schema)

    def count(self, runs: Sequence[Run], max_counted: int) -> BinCounts:
        """If more than `max_counted` rows would need their cells, only some rows are counted.

        Those are the whole segments if they hold most rows, and otherwise a sample of the rest.
        """
        counts, others = self._reference.no_rows(), []
        for run in runs:
            stored = self._log.stored_bin_counts(run.segment) if run.is_whole else None
            if stored is None:
                others.append(run)
            else:
                counts += BinCounts(stored.reshape(-1, N_BINS))
        n_others, fraction = sum(len(run.rows) for run in others), 1.0
        if n_others > max_counted:
            if counts.n_rows >= n_others:
                return counts
            counts, fraction = self._reference.no_rows(), max_counted / n_others
        return reduce(add, (self._count_cells(run, fraction) for run in others), counts)

    def _count_cells(self, run: Run, fraction: float) -> BinCounts:
        rows = np.arange(run.in_segment.start, run.in_segment.stop)
        if fraction < 1:
            rows = np.random.default_rng(0).choice(rows, 1 + int(fraction * len(rows)), False)
        scores = self._reader.outputs(run.segment, rows).scores_or_rates()
        return self._reference.count(self._reader.features(run.segment, rows), scores)
