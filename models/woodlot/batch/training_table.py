"""Computes from a stored training table what a model lacks: partial dependence, or a reference.

Only a sample is loaded. The rows that training left out do not count. For an imported model, the
table of an evaluation takes the training table's place.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from woodlot.base.arrays import Integers
from woodlot.base.data import TrainingSet
from woodlot.evaluation import HeldOutScores
from woodlot.explain.effects import pooled_rows
from woodlot.io import StoredTable
from woodlot.io.chunks import concat_chunks
from woodlot.model.trained import TrainedModel
from woodlot.monitoring.reference import Reference
from woodlot.runtime.hosts import HostResources, ThisMachine
from woodlot.schema import RawTable
from woodlot.schema.tables import match_names
from woodlot.training.evaluation_tables import LoadedEvaluationTable, read_evaluation_rows
from woodlot.training.reference import make_reference, reference_rows
from woodlot.training.rows import input_columns
from woodlot.training.sources import StreamedTable


def effects_on_table(
    model: TrainedModel, column: str, stored: StoredTable, file: Iterable[RawTable] | None = None
) -> dict[str, Any]:
    """`file` has the chunks of the table's file, if the model was not trained on the table."""
    positions = pooled_rows(stored.n_rows, len(_column_names(model)), seed=0)
    sample = _read_sample(model, stored, positions, file)
    features = replace(sample.features, exposures=sample.exposures)
    return model.effects_on(column, features, sample.weights)


def reference_on_table(
    model: TrainedModel,
    stored: StoredTable,
    held_out: HeldOutScores | None,
    file: Iterable[RawTable] | None = None,
) -> Reference:
    positions = reference_rows(stored.n_rows, len(model.schema.feature_names))
    sample = _read_sample(model, stored, positions, file, model.validation_column("group"))
    return make_reference(model, sample, held_out)


def _column_names(model: TrainedModel) -> list[str]:
    needed = [each.name for each in model.schema.inputs]
    return list(dict.fromkeys([*needed, model.target.name, *input_columns(model.request).values()]))


def _read_sample(
    model: TrainedModel,
    stored: StoredTable,
    positions: Integers,
    file: Iterable[RawTable] | None,
    group_column: str | None = None,
) -> TrainingSet:
    source = StreamedTable(stored, ThisMachine(HostResources(1, [])))
    names = list(dict.fromkeys([*_column_names(model), *filter(None, [group_column])]))
    table = source.take(
        list(match_names(names, source.header.data.column_names).values()), positions
    )
    rows, _, _ = read_evaluation_rows(
        LoadedEvaluationTable(table, table if file is None else _take_cells(file, positions)),
        model.schema,
        model.target,
        columns=input_columns(model.request),
        group_column=group_column,
        slices=[],
    )
    return rows.data


def _take_cells(file: Iterable[RawTable], positions: Integers) -> RawTable:
    """Some rows as they were uploaded, for a model whose rules differ from the table's own."""
    parts = []
    for chunk in file:
        start, stop = positions.searchsorted([chunk.first_row, chunk.first_row + len(chunk.cells)])
        cells = chunk.cells.take(positions[start:stop] - chunk.first_row)
        top = chunk.cells if chunk.top is None else chunk.top
        parts.append(replace(chunk, cells=cells, top=top, row_numbers=None))
    return concat_chunks(parts)
