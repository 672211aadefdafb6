"""Computes partial dependence from a stored training table, for a model that holds none."""

from typing import Any

from woodlot.explain.effects import pooled_rows
from woodlot.io import StoredTable
from woodlot.model.trained import TrainedModel
from woodlot.runtime.hosts import HostResources, ThisMachine
from woodlot.training.rows import LabelledRows, StreamedTable, input_columns


def effects_on_table(model: TrainedModel, column: str, stored: StoredTable) -> dict[str, Any]:
    """Only a sample is loaded. As in training, rows without a target or a weight do not count."""
    inputs, target = input_columns(model.request), model.target
    names = list(dict.fromkeys([*model.schema.names, target.name, *inputs.values()]))
    source = StreamedTable(stored, ThisMachine(HostResources(1, [])))
    table = source.take(names, pooled_rows(stored.n_rows, len(names), seed=0))
    rows = LabelledRows.of(table, target, target.encode(table), inputs)
    features, _ = model.schema.encode(table.with_data(table.data.take(rows.positions)))
    return model.effects_on(column, features, rows.data.weights)
