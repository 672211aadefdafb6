"""Finds the logged rows that a training table has already, so that none is counted twice.

- A row with the same key and inputs is the same row. It takes the logged outcome.
- A key that was scored again with other inputs gives another row, such as a customer's next month.
- Without a common key, rows match by their inputs, if more of them do than would by chance.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.arrays import Bools, Integers
from woodlot.model.trained import TrainedModel
from woodlot.monitoring.keys import NO_KEY, hash_keys
from woodlot.retraining.columns import ORIGIN
from woodlot.schema import Table
from woodlot.training.duplicates import find_new_rows, hash_rows

NO_ROW = -1


class Fingerprints(NamedTuple):
    """What identifies each row of a table."""

    inputs: Integers
    keys: Integers
    is_labelled: Bools
    is_from_monitor: Bools

    @property
    def identities(self) -> Integers:
        """A hash of each row's key and inputs together."""
        return self.keys ^ self.inputs

    @classmethod
    def of(
        cls, chunks: Iterable[Table], model: TrainedModel, key: str, monitor_id: str
    ) -> "Fingerprints":
        parts = [
            (
                hash_rows(model.schema.unfitted.features_only.encode(chunk)[0]),
                hash_keys(chunk.data[key]),
                chunk.data[model.target.name].is_valid().to_numpy(),
                pc.equal(chunk.data[ORIGIN], monitor_id).fill_null(False).to_numpy(),
            )
            for chunk in chunks
        ]
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Overlap(NamedTuple):
    new_rows: Integers
    """The positions of the logged rows that the model was not trained on."""
    outcome_rows: Integers
    """For each row of the table, the logged row that has its outcome, or `NO_ROW`."""


def find_overlap(table: Fingerprints, logged: Fingerprints) -> Overlap:
    # Of the logged rows that are the same row, the last has the latest outcome.
    identities, n_after = np.unique(logged.identities[::-1], return_index=True)
    latest = len(logged.keys) - 1 - n_after
    found = _positions_in(identities, table.identities)
    is_same = (found != NO_ROW) & table.is_labelled
    outcome_rows = np.where(is_same, latest[found], NO_ROW)
    unmatched = np.setdiff1d(latest, outcome_rows)

    # The monitor's own rows are told apart by their keys, however alike their inputs are.
    others = np.flatnonzero(table.is_labelled & ~table.is_from_monitor & ~is_same)
    new_rows = unmatched
    if len(others) and len(unmatched):
        new_rows = unmatched[find_new_rows(logged.inputs[unmatched], table.inputs[others])[0]]
    if len(known := _with_unique_inputs(logged, np.setdiff1d(unmatched, new_rows))):
        keyless = _with_unique_inputs(table, others)
        keyless = keyless[table.keys[keyless] == NO_KEY]
        found = _positions_in(logged.inputs[known], table.inputs[keyless])
        outcome_rows[keyless] = np.where(found == NO_ROW, NO_ROW, known[found])
    return Overlap(new_rows, outcome_rows)


def _positions_in(known: Integers, wanted: Integers) -> Integers:
    return np.array(pc.index_in(wanted, pa.array(known)).fill_null(NO_ROW), np.int64)


def _with_unique_inputs(prints: Fingerprints, rows: Integers) -> Integers:
    _, first, counts = np.unique(prints.inputs[rows], return_index=True, return_counts=True)
    return np.asarray(rows[first[counts == 1]])
