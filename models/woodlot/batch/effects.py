"""Computes partial dependence from a stored training table, for a model that holds none."""

from typing import Any

from woodlot.explain.effects import pooled_rows
from woodlot.io import StoredTable
from woodlot.model.trained import TrainedModel
from woodlot.runtime.hosts import HostResources, ThisMachine
from woodlot.training.rows import Exposures, LabelledRows, input_columns
from woodlot.training.sources import StreamedTable


def effects_on_table(model: TrainedModel, column: str, stored: StoredTable) -> dict[str, Any]:
    """Only a sample is loaded. The rows that training left out do not count."""
    inputs, schema, target = input_columns(model.request), model.schema, model.target
    needed = [each.name for each in schema.inputs]
    names = list(dict.fromkeys([*needed, target.name, *inputs.values()]))
    source = StreamedTable(stored, ThisMachine(HostResources(1, [])))
    table = source.take(names, pooled_rows(stored.n_rows, len(names), seed=0))
    exposures = None if schema.exposure is None else Exposures.of(table, schema.exposure.name)
    rows = LabelledRows.of(table, target, target.encode(table), inputs, exposures)
    features, _ = schema.encode(table.with_data(table.data.take(rows.positions)))
    return model.effects_on(column, features, rows.data.weights)
