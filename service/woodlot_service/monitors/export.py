"""Makes a dataset of a monitor's logged rows, with their predictions and outcomes.

The rows are first copied to a temporary file. That frees the log soon, and a column's type can then
be settled from all its values.
"""

from collections import deque
from collections.abc import Iterator
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.arrays import Floats, Integers
from woodlot.base.errors import InputError
from woodlot.base.warnings import warn
from woodlot.io import StoredTable, write_parquet
from woodlot.model.trained import TrainedModel
from woodlot.monitoring.estimate import class_probabilities
from woodlot.schema import (
    Column,
    RawTable,
    Reading,
    ReadOptions,
    Table,
    infer_chunks,
    profile_chunks,
)
from woodlot.schema.labels import probability_column
from woodlot.schema.parsing import convert_readable, narrowed
from woodlot.schema.sources import column_type_of
from woodlot_service.backend import Backend
from woodlot_service.datasets.store import TABLE_FILE
from woodlot_service.datasets.uploads import Upload
from woodlot_service.http.load import Size
from woodlot_service.models.store import find_model, load_model
from woodlot_service.monitors.joined import JoinedLog, Run, count_stored_rows, translate_labels
from woodlot_service.monitors.log import Log, get_monitor, open_log
from woodlot_service.monitors.periods import Period
from woodlot_service.monitors.report import size_of_log_work
from woodlot_service.monitors.report_schemas import MonitorDatasetBody
from woodlot_service.monitors.rows import LoggedRows, typed_rows
from woodlot_service.storage.database import Database
from woodlot_service.storage.tables import DatasetRecord, new_id

_LEFT_OUT = "comes from a monitor's log, so training leaves it out unless it is in 'features'"


def size_of_export(database: Database, monitor_id: str) -> Size:
    size = Size.of(count_stored_rows(database, monitor_id), small=2000, medium=200_000)
    return max(size, size_of_log_work(database, monitor_id))


def export_log(
    backend: Backend, monitor_id: str, options: MonitorDatasetBody, folder: Path
) -> Upload:
    """Write the table into `folder`. Nothing is stored."""
    period = Period.parse(options.start, options.end)
    monitor = get_monitor(backend.database, monitor_id)
    model, draft = load_model(backend, monitor.model_id), folder / "draft.parquet"
    with open_log(backend.database, monitor_id) as log:
        added = _PredictionColumns(log, model)
        joined, labelled_only = JoinedLog(backend, log), options.labelled_only
        rows = joined.select(period)
        chunks = typed_rows(joined, model, rows, added.values, labelled_only=labelled_only)
        if (first := next(chunks, None)) is None:
            what = "prediction with an outcome" if labelled_only else "prediction"
            raise InputError("empty_table", f"the log has no {what} in this period, to store")
        write_parquet(map(added.table, chain([first], chunks)), draft)
    write_parquet(_with_final_types(StoredTable(draft), model), path := folder / TABLE_FILE)
    table = StoredTable(path)
    record = DatasetRecord(
        id=new_id(),
        name=options.name or f"Log of {monitor.name or monitor.model_id}"[:200],
        rows=table.n_rows,
        columns=[c.model_dump(mode="json") for c in profile_chunks(table.header, table.chunks())],
        warnings=table.header.warnings,
    )
    return Upload(None, path, record)


class _PredictionColumns:
    """What the log adds to each row, under the names that a batch prediction uses."""

    def __init__(self, log: Log, model: TrainedModel) -> None:
        self._log, self._target = log, model.target
        self._description = cache(self._describe)
        probabilities = map(probability_column, model.target.classes)
        self._names = ["prediction", *probabilities, "model_id", "predicted_at"]

    def values(self, run: Run, rows: Integers) -> list[pa.Array]:
        """An earlier model's predictions are given in the classes of the current one."""
        target, (classes, positive) = self._target, self._description(run.model_id)
        outputs, rows = self._log.outputs(run.segment), run.in_segment.start + rows
        predicted = outputs.predicted[rows].astype(np.float64)
        if classes != target.classes:
            predicted = translate_labels(predicted, classes, target)
        prediction = pa.array(predicted, from_pandas=True)
        by_class: dict[float, Floats] = {}
        if target.classes:
            prediction = pa.array(target.classes).take(prediction.cast(pa.int64()))
        if outputs.scores is not None:
            indices = translate_labels(np.arange(len(classes)), classes, target).tolist()
            columns = class_probabilities(outputs.scores[rows], positive)
            by_class = dict(zip(indices, columns, strict=True))
        absent = pa.nulls(len(rows), pa.float64())
        scores = [pa.array(by_class.get(index, absent)) for index in range(len(target.classes))]
        return [prediction, *scores, pa.repeat(run.model_id, len(rows))]

    def table(self, rows: LoggedRows) -> Table:
        """An input keeps its name, so that the model can read the table. An added name yields."""
        data, columns, warnings = rows.table.data, list(rows.table.columns), []
        for wanted, values in zip(self._names, [*rows.added, pa.array(rows.times)], strict=True):
            name = wanted
            while name in data.column_names:
                name = f"logged_{name}"
            data = data.append_column(name, values)
            kind = column_type_of(name, values.type)
            zone: Any = "utc" if kind == "datetime" else None
            content: Any = "categories" if kind == "category" else None
            columns.append(Column(name=name, type=kind, zone=zone, content=content, is_logged=True))
            warnings.append(warn("logged_column", f"column {name!r} {_LEFT_OUT}", name))
        return Table(data, columns, warnings)

    def _describe(self, model_id: str) -> tuple[list[Any], int | None]:
        """A model's classes, and the index of the positive one."""
        record = find_model(self._log.session, model_id)
        classes, positive = record.description["classes"] or [], record.summary["positive_class"]
        return classes, None if positive is None else classes.index(positive)


def _with_final_types(draft: StoredTable, model: TrainedModel) -> Iterator[Table]:
    settled = [_settle(draft, column, model) for column in draft.header.columns]
    kept = [each for each in settled if each is not None]
    names = [column.name for column, _ in kept]
    for chunk in draft.chunks(names):
        arrays = [_converted(chunk[column.name], column, dtype) for column, dtype in kept]
        yield Table(pa.table(arrays, names), [column for column, _ in kept], draft.header.warnings)


def _converted(values: pa.ChunkedArray, column: Column, dtype: pa.DataType) -> pa.ChunkedArray:
    if values.type == pa.string() and not column.holds_strings:
        values, _ = convert_readable(values, column)
    return values.cast(dtype)


def _settle(
    draft: StoredTable, column: Column, model: TrainedModel
) -> tuple[Column, pa.DataType] | None:
    """A column's rules and type. None for one that the request names but no caller sent."""
    name, dtype = column.name, draft.header.data[column.name].type

    def chunks() -> Iterator[pa.ChunkedArray]:
        return (chunk[name] for chunk in draft.chunks([name]))

    if column.type == "text" and column.content is None and name != model.target.name:
        if all(values.null_count == len(values) for values in chunks()):
            return None
        last, _ = infer_chunks(lambda: _as_raw(draft, name), ReadOptions(), _last)
        return last.columns[0], last.data[name].type
    if column.order:
        order = pa.array([*column.order, None], pa.string())
        is_ranked = all(pc.all(pc.is_in(values, order)).as_py() for values in chunks())
        return column if is_ranked else column.model_copy(update={"order": []}), dtype
    if column.type in ("number", "datetime"):
        narrow = narrowed(draft.header.data[name]).type
        may_narrow = not column.is_logged or pa.types.is_integer(dtype)
        if may_narrow and all(narrowed(values).type == narrow for values in chunks()):
            return column.model_copy(update={"whole": True}), narrow
    return column, dtype


def _as_raw(draft: StoredTable, name: str) -> Iterator[RawTable]:
    for rows, cells in zip(draft.groups, draft.chunks([name]), strict=True):
        yield RawTable(cells, Reading(format="parquet"), first_row=rows.start)


def _last(chunks: Iterator[Table]) -> Table:
    return deque(chunks, 1)[0]
