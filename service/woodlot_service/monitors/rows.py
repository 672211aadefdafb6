"""A monitor's logged rows with their outcomes, as a typed table in time order."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.model.trained import TrainedModel
from woodlot.monitoring.inputs import named_columns
from woodlot.schema import Column, Table, Target
from woodlot.schema.columns import CellParser, Content
from woodlot.schema.encoders import ModelColumn
from woodlot.schema.parsing import STORAGE_TYPES, convert_readable
from woodlot.schema.sources import column_type_of
from woodlot.schema.tables import match_names
from woodlot_service.monitors.joined import JoinedLog, Run, Selection
from woodlot_service.monitors.log import END_OF_TIME
from woodlot_service.monitors.segments import KEY_COLUMN

AddedColumns = Callable[[Run, Integers], list[pa.Array]]
"""Gives further columns for some rows of a run, which are counted from its start."""


@dataclass(frozen=True, eq=False)
class LoggedRows:
    """Some consecutive rows of a log."""

    table: Table
    """The key, the model's inputs, the text of the other columns that its training request names,
    and the outcome under the target's name. All chunks have the same columns and types."""
    times: Array
    """When each row was scored, as `datetime64[us]` in UTC."""
    added: list[pa.ChunkedArray]


def with_inputs_of(model: TrainedModel, rows: Selection) -> Selection:
    """The rows that have all of a model's inputs. Another model's rows have only its own."""
    inputs = [column.name for column in model.schema.inputs]
    complete = {
        run.model_id
        for run in {run.model_id: run for run in rows.runs}.values()
        if len(match_names(inputs, run.joined.log.cells(run.segment).column_names)) == len(inputs)
    }
    return Selection([run for run in rows.runs if run.model_id in complete])


def typed_rows(
    joined: JoinedLog,
    model: TrainedModel,
    selection: Selection,
    add: AddedColumns = lambda run, rows: [],
    *,
    labelled_only: bool = False,
) -> Iterator[LoggedRows]:
    """The rows of any of the monitor's models, oldest first, in the columns and types of `model`.

    No chunk is empty, and only segments that overlap in time are in memory together.
    """
    columns, target = _logged_columns(model, joined.log.monitor.key), model.target
    header, n_columns = [*columns.values(), target_column(target)], len(columns) + 1
    runs = [run for run in selection.runs if run.n_labelled or not labelled_only]
    runs.sort(key=lambda run: run.times[0])

    def read(run: Run) -> pa.Table:
        """The columns of `header`, the added ones and the times, named by their positions."""
        rows = np.arange(len(run.rows))
        actual = joined.actual(run.rows.start + rows, target)
        rows = rows[~np.isnan(actual)] if labelled_only else rows
        cells = joined.log.cells(run.segment).take(run.in_segment.start + rows)
        spelled = match_names(columns, cells.column_names)
        arrays = [_typed(cells, spelled.get(name), column) for name, column in columns.items()]
        arrays += [target_values(target, actual[rows]), *add(run, rows), pa.array(run.times[rows])]
        return pa.table(arrays, list(map(str, range(len(arrays)))))

    waiting: list[pa.Table] = []
    for run, following in zip(runs, [*runs[1:], None], strict=False):
        merged = pa.concat_tables([*waiting, read(run)])
        merged = merged.sort_by(merged.column_names[-1]) if waiting else merged
        times = merged.columns[-1].to_numpy()
        n_ready = int(np.searchsorted(times, following.times[0] if following else END_OF_TIME))
        waiting = [merged[n_ready:]] if n_ready < len(times) else []
        if n_ready:
            arrays = merged[:n_ready].columns
            table = Table(pa.table(arrays[:n_columns], [each.name for each in header]), header)
            yield LoggedRows(table, (times[:n_ready] // 1000).view("M8[us]"), arrays[n_columns:-1])


def _logged_columns(model: TrainedModel, key: str | None) -> dict[str, Column]:
    """The table's columns without the target, by their names in the log."""
    columns = {column.name: _table_column(column) for column in model.schema.inputs}
    if key is not None and key not in columns:
        columns = {KEY_COLUMN: Column(name=key, type="text", content="identifiers"), **columns}
    taken = {*columns, key, model.target.name}
    others = [name for name in named_columns(model.request) if name not in taken]
    return columns | {name: Column(name=name, type="text") for name in others}


def _table_column(column: ModelColumn) -> Column:
    """The column of a table from which training would make this input again."""
    content: Content | None = "categories" if column.type == "category" else None
    if column.type == "text":
        content = "names" if column.categories else "free_text"
    rules = column.model_dump(include=set(Column.model_fields))
    order = column.categories if column.ordered else []
    return Column(**rules | {"content": content, "order": order, "whole": False})


def _typed(cells: pa.Table, name: str | None, column: Column) -> pa.ChunkedArray:
    """A column that an earlier model lacked is empty, as is a cell that is of another type."""
    storage_type = STORAGE_TYPES[column.type]
    if name is None:
        return pa.chunked_array([pa.nulls(cells.num_rows, storage_type)])
    if cells[name].type == storage_type:
        return cells[name]
    return convert_readable(cells[name], column.for_typed_values())[0].cast(storage_type)


def target_column(target: Target) -> Column:
    """A column from which training would get the same classes, spelled in the same way."""
    kind = column_type_of(target.name, pa.array(target.classes or [0.0]).type)
    column = target.column or Column(name=target.name, type=kind)
    spellings = [each for each in target.classes if isinstance(each, str)]
    changes = {"label_spellings": [] if column.holds_strings else spellings, "whole": False}
    return column.model_copy(update=changes)


def target_values(target: Target, values: Floats) -> pa.Array:
    """Class indices or amounts as the cells of `target_column`. NaN becomes null."""
    is_missing, column = np.isnan(values), target_column(target)
    if not target.classes:
        return pa.array(values, mask=is_missing)
    labels = list(map(CellParser(column.for_typed_values()), target.classes))
    indices = pa.array(np.nan_to_num(values).astype(np.int64), mask=is_missing)
    return pa.array(labels, STORAGE_TYPES[column.type]).take(indices)
