"""Computes from a stored training table what a model lacks: partial dependence, or a reference.

Only a sample is loaded. The rows that training left out do not count.
"""

from typing import Any

from woodlot.base.arrays import Integers
from woodlot.base.data import TrainingSet
from woodlot.evaluation import HeldOutScores
from woodlot.explain.effects import pooled_rows
from woodlot.io import StoredTable
from woodlot.model.trained import TrainedModel
from woodlot.monitoring.reference import Reference
from woodlot.runtime.hosts import HostResources, ThisMachine
from woodlot.schema import Table
from woodlot.schema.tables import match_names
from woodlot.training.reference import make_reference, reference_rows
from woodlot.training.rows import Exposures, LabelledRows, input_columns, read_groups
from woodlot.training.sources import StreamedTable


def effects_on_table(model: TrainedModel, column: str, stored: StoredTable) -> dict[str, Any]:
    positions = pooled_rows(stored.n_rows, len(_column_names(model)), seed=0)
    sample = _read_sample(model, stored, positions)
    return model.effects_on(column, sample.features, sample.weights)


def reference_on_table(
    model: TrainedModel, stored: StoredTable, held_out: HeldOutScores | None
) -> Reference:
    positions = reference_rows(stored.n_rows, len(model.schema.feature_names))
    sample = _read_sample(model, stored, positions, model.validation_column("group"))
    return make_reference(model, sample, held_out)


def _column_names(model: TrainedModel) -> list[str]:
    needed = [each.name for each in model.schema.inputs]
    return list(dict.fromkeys([*needed, model.target.name, *input_columns(model.request).values()]))


def _read_sample(
    model: TrainedModel, stored: StoredTable, positions: Integers, group_column: str | None = None
) -> TrainingSet:
    inputs, schema, target = input_columns(model.request), model.schema, model.target
    names = list(dict.fromkeys([*_column_names(model), *filter(None, [group_column])]))
    source = StreamedTable(stored, ThisMachine(HostResources(1, [])))
    # An evaluation's table may spell the names in another way, and lack the weights.
    spelled = match_names(names, source.header.data.column_names)
    table = source.take(list(spelled.values()), positions)
    pairs = zip(spelled, table.columns, strict=True)
    columns = [column.model_copy(update={"name": name}) for name, column in pairs]
    table = Table(table.data.rename_columns(list(spelled)), columns)
    inputs = {key: name for key, name in inputs.items() if name in spelled}
    group_column = group_column if group_column in spelled else None
    exposures = None if schema.exposure is None else Exposures.of(table, schema.exposure.name)
    rows = LabelledRows.of(table, target, target.encode(table), inputs, exposures)
    features, _ = schema.encode(table.with_data(table.data.take(rows.positions)))
    groups = read_groups(table, group_column, rows.positions) if group_column else None
    return rows.with_data(features=features, groups=groups).data
