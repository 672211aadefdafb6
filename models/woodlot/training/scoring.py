"""Scores a stored table a part at a time, into a table of kept columns and predictions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
from pydantic import Field

from woodlot.context import FitContext
from woodlot.data import FeatureMatrix
from woodlot.errors import Notice
from woodlot.model import Scored, TrainedModel
from woodlot.schema import Column, RawTable, Reading, ReadOptions, StoredTable, Table
from woodlot.schema.frames import type_of
from woodlot.schema.names import kept_columns, names_beside
from woodlot.schema.same_rules import typed_by_same_rules
from woodlot.schema.sources import find_columns
from woodlot.training.kept_columns import changed_by_typing, with_cells
from woodlot.training.validation import RequestPart


class ScoringRequest(RequestPart):
    keep: list[str] | None = Field(None, description="Columns to copy, or `*` for all.")
    threshold: float | None = Field(
        None, ge=0, le=1, description="Binary only: used in place of the model's own."
    )


@dataclass(frozen=True)
class Source:
    """The file that a stored table was typed from."""

    reading: Reading
    options: ReadOptions
    read: Callable[[], RawTable]
    fits_in_memory: bool


@dataclass(frozen=True, eq=False)
class ScoringPlan:
    model: TrainedModel
    threshold: float | None
    table: StoredTable
    keep: list[str]
    inputs: list[str]
    """The model's columns, as the table spells them."""
    features: FeatureMatrix | None
    """Of all rows, where the model had to read the source file by its own rules."""
    notices: list[Notice]


def plan_scoring(
    request: ScoringRequest, model: TrainedModel, table: StoredTable, source: Source | None
) -> ScoringPlan:
    """Make every check that comes before the work."""
    names = table.head.data.column_names
    keep = kept_columns(request.keep, names)
    inputs = find_columns(model.schema.columns, names)
    gaps, _ = model.schema.encode_rows([dict.fromkeys(model.schema.names)])
    model.score(gaps, threshold=request.threshold)  # Refuses a threshold that cannot apply.
    features, notices = None, list[Notice]()
    if source is None:
        # Nothing else would tell before the job that a column holds another type.
        model.schema.encode(table.read(inputs, 0))
    elif not typed_by_same_rules(
        model.schema.columns, table.head.select(inputs), source.reading, source.options
    ):
        features, notices = model.schema.encode(source.read())
    return ScoringPlan(model, request.threshold, table, keep, inputs, features, notices)


def score_table(plan: ScoringPlan, source: Source | None, context: FitContext) -> Iterator[Table]:
    """Consecutive parts of the scored table. What the rows gave cause for goes to `context`."""
    groups, said = plan.table.groups, dict[tuple[str, str | None], list[Notice]]()
    own_cells = _own_cells(plan, source, context)
    if context.cluster is not None and plan.features is None:
        results = context.cluster.map(partial(_score_group, plan, 1), range(len(groups)))
    else:
        results = map(partial(_score_group, plan, context.n_threads), range(len(groups)))
    for rows, (kept, scored, notices) in zip(groups, results, strict=True):
        place = f"among rows {rows.start + 1:,} to {rows.stop:,}, " if groups[1:] else ""
        for notice in notices:
            placed = replace(notice, message=place + notice.message)
            said.setdefault((notice.code, notice.column), []).append(placed)
        yield _beside(with_cells(kept, own_cells, rows), plan.model, scored)
        context.report(rows.stop / plan.table.n_rows)
    for first, *later in said.values():
        context.warn(first.code, first.message + "; later rows too" * bool(later), first.column)


def _own_cells(
    plan: ScoringPlan, source: Source | None, context: FitContext
) -> dict[str, pa.ChunkedArray]:
    if not plan.keep or source is None or source.reading.format in ("parquet", "arrow"):
        return {}
    if source.fits_in_memory:
        return changed_by_typing(plan.keep, plan.table, source.read())
    message = (
        "the uploaded file is too large for WOODLOT_JOB_MEMORY_MB, so kept columns have the "
        "dataset's types and not the file's spelling; upload keys such as 1.10 as text with `types`"
    )
    context.warn("kept_as_typed", message)
    return {}


def _score_group(
    plan: ScoringPlan, n_threads: int, group: int
) -> tuple[Table, Scored, list[Notice]]:
    part = plan.table.read(list(dict.fromkeys(plan.keep + plan.inputs)), group)
    if plan.features is None:
        features, notices = plan.model.schema.encode(part)
    else:
        values = plan.features.values[plan.table.groups[group]]
        features, notices = plan.features.holding(values), []
    scored = plan.model.score(features, threshold=plan.threshold, n_threads=n_threads)
    return part.select(plan.keep), scored, notices


def _beside(kept: Table, model: TrainedModel, scored: Scored) -> Table:
    arrays, results = list(kept.data.columns), model.result_columns(scored)
    names = names_beside([column.name for column in kept.columns], results)
    columns = [
        column.model_copy(update={"name": name})
        for column, name in zip(kept.columns, names, strict=True)
    ]
    label_type = pa.array(model.target.classes or [0.0]).type
    for name, cells in results.items():
        array = pa.array(cells, label_type if isinstance(cells, list) else None)
        is_whole = pa.types.is_integer(array.type)
        arrays.append(array)
        columns.append(Column(name=name, type=type_of(name, array.type), whole=is_whole))
    return Table(pa.table(arrays, [column.name for column in columns]), columns)
