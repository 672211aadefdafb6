"""Puts logged rows in the columns and types of a model's training table.

A column that the model did not use is not logged, so it is left out. A column that the request
names, such as the weight, is logged only if callers sent it, so its missing values are filled.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.arrays import Array
from woodlot.base.data import UNSEEN_CATEGORY
from woodlot.base.warnings import WarningItem, warn
from woodlot.io import StoredTable
from woodlot.model.trained import TrainedModel
from woodlot.schema import Table
from woodlot.schema.cells import cell_texts, is_text
from woodlot.schema.columns import Column
from woodlot.schema.encoders import CategoryEncoder, ModelColumn, encoder_for
from woodlot.schema.parsing import STORAGE_TYPES, convert_readable, narrowed
from woodlot.schema.tables import match_names

ORIGIN = "logged_by_monitor"
"""The column with the id of the monitor that a row came from. It is empty in uploaded rows."""


class LabelledLog(NamedTuple):
    """The rows of a monitor's log that have an outcome, oldest first and with no key twice."""

    monitor_id: str
    key: str
    table: Table
    """The inputs and the outcome are typed. Any other column may be the text that was sent."""
    times: Array
    """When each row was scored, as `datetime64[us]`."""


@dataclass(frozen=True)
class Roles:
    """The columns that a retraining keeps, as the training table spells them."""

    inputs: list[str]
    target: str
    key: str
    weight: str | None
    group: str | None
    time: str | None
    slices: list[str]

    @classmethod
    def of(cls, model: TrainedModel, header: Table, key: str) -> Self:
        return cls(
            inputs=[each.name for each in model.schema.inputs],
            target=model.target.name,
            key=match_names([key], header.data.column_names).get(key, key),
            weight=model.request.get("weight"),
            group=model.validation_column("group"),
            time=model.validation_column("time"),
            slices=model.request.get("slices", []),
        )

    @property
    def typed(self) -> set[str]:
        """The columns whose values training reads, which therefore keep their types."""
        named = filter(None, [self.weight, self.group, self.time])
        return {*self.inputs, self.target, *named, *self.slices}


def header_for(stored: StoredTable, roles: Roles) -> Table:
    """The columns of the new table. A key that training does not read is text, as any may be."""
    as_text = [name for name in (roles.key, ORIGIN) if name not in roles.typed]
    kept = stored.header.select([n for n in stored.header.data.column_names if n in roles.typed])
    columns = [Column(name=name, type="text", content="identifiers") for name in as_text]
    fields = [*(pa.field(name, pa.string()) for name in as_text), *kept.data.schema]
    return Table(pa.schema(fields).empty_table(), [*columns, *kept.columns], kept.warnings)


def in_columns_of(header: Table, rows: pa.Table) -> Table:
    """Typed rows with the header's columns and Arrow types. An absent column is empty."""
    arrays = []
    for field in header.data.schema:
        if field.name not in rows.column_names:
            arrays.append(pa.nulls(rows.num_rows, field.type))
        elif field.type == pa.string() and not is_text(rows[field.name]):
            arrays.append(cell_texts(rows[field.name]))
        else:
            arrays.append(rows[field.name].cast(field.type, safe=False))
    return header.with_data(pa.table(arrays, schema=header.data.schema))


def read_logged(log: LabelledLog, model: TrainedModel, header: Table) -> dict[str, pa.ChunkedArray]:
    """Each of the header's columns in the logged rows. A cell that is not readable is missing."""
    logged, inputs = log.table.data, {column.name: column for column in model.schema.inputs}
    spelled = match_names(header.data.column_names, logged.column_names)
    values = {}
    for column in header.columns:
        name, storage_type = column.name, STORAGE_TYPES[column.type]
        if name == ORIGIN:
            values[name] = pa.chunked_array([pa.repeat(log.monitor_id, logged.num_rows)])
        elif name not in spelled:
            values[name] = pa.chunked_array([pa.nulls(logged.num_rows, storage_type)])
        elif name in inputs:
            cells = _as_model_reads(logged[spelled[name]], inputs[name])
            values[name] = convert_readable(cells, column.for_typed_values())[0]
        else:
            cells = logged[spelled[name]]
            is_raw = is_text(cells) and name != model.target.name
            rules = column if is_raw else column.for_typed_values()
            values[name] = convert_readable(cells, rules)[0]
    return values


def _as_model_reads(cells: pa.ChunkedArray, column: ModelColumn) -> pa.ChunkedArray:
    """A known category gets training's spelling. A new one stays, unless it would need a rank."""
    if not column.categories:
        return cells
    encoder = encoder_for(column) if column.ordered else CategoryEncoder(column)
    assert isinstance(encoder, CategoryEncoder)

    def spelling(text: str) -> str | None:
        code = encoder.encode_cell(text)
        if code == UNSEEN_CATEGORY:
            return None if column.ordered else text
        return None if np.isnan(code) else column.categories[int(code)]

    texts = cell_texts(cells)
    distinct = texts.unique().drop_null()
    spellings = pa.array(list(map(spelling, distinct.to_pylist())), pa.string())
    return pc.take(spellings, pc.index_in(texts, distinct))


def fill_missing(
    values: dict[str, pa.ChunkedArray], log: LabelledLog, roles: Roles, stored: StoredTable
) -> tuple[dict[str, pa.ChunkedArray], list[WarningItem]]:
    """Give every row a weight, group and time. The model's inputs keep their missing values."""
    values, warnings = dict(values), []
    if roles.weight:
        weights = values[roles.weight]
        is_usable = pc.and_(pc.is_finite(weights), pc.greater_equal(weights, 0))
        values[roles.weight] = pc.if_else(is_usable, weights, None)
    fillers = [
        (roles.weight, _mean_weight, "they have the mean weight of the training rows"),
        (roles.group, _own_groups, "each is a group of its own"),
        (roles.time, _later_times, "they follow the training rows, in the order of the log"),
    ]
    for name, fill, outcome in fillers:
        if name is None or name in roles.inputs or not (n_missing := values[name].null_count):
            continue
        trained_on = stored.read([name]).data[name].cast(values[name].type, safe=False)
        known = pa.chunked_array([*trained_on.chunks, *values[name].chunks], trained_on.type)
        values[name] = pc.coalesce(values[name], fill(known, log))
        message = f"{n_missing:,} logged rows have no usable {name!r}, so {outcome}"
        warnings.append(warn("column_absent", f"{message}; send it with each prediction", name))
    return values, warnings


def _mean_weight(known: pa.ChunkedArray, log: LabelledLog) -> pa.Scalar:
    return pc.mean(known.filter(pc.greater(known, 0)))


def _own_groups(known: pa.ChunkedArray, log: LabelledLog) -> pa.ChunkedArray | pa.Array | pa.Scalar:
    if not is_text(known):
        return _later_times(known, log)
    keys = cell_texts(log.table.data[log.key])
    return pc.binary_join_element_wise("logged row", keys, " ")


def _later_times(known: pa.ChunkedArray, log: LabelledLog) -> pa.Array | pa.Scalar:
    """Values that rise from the largest known one. Periods, such as 2024Q1, can only repeat it."""
    latest, steps = pc.max(known), np.arange(1, len(log.times) + 1)
    if pa.types.is_floating(known.type):
        return pa.array(latest.as_py() + steps, known.type)
    if pa.types.is_timestamp(known.type):
        return pa.array(np.maximum(log.times, np.datetime64(latest.as_py(), "us")) + steps)
    return latest


def as_table(values: dict[str, pa.ChunkedArray], header: Table) -> Table:
    """The rows, with a header that is widened where they add fractions or times of day."""
    fields, columns = [], []
    for field, column in zip(header.data.schema, header.columns, strict=True):
        fits = narrowed(values[field.name]).type == field.type
        fields.append(field if fits else field.with_type(STORAGE_TYPES[column.type]))
        columns.append(column if fits else column.model_copy(update={"whole": False}))
    widened = Table(pa.schema(fields).empty_table(), columns, header.warnings)
    return in_columns_of(widened, pa.table(values))
