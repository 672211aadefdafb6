"""The columns that a scored table copies. Typing must not change them: 1.10 may be a key."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from woodlot.base.context import FitContext
from woodlot.base.warnings import (
    WarningItem,
)
from woodlot.io import StoredTable
from woodlot.io.chunks import PartWarnings, Rechunker
from woodlot.model.trained import ScoredRows, TrainedModel
from woodlot.schema import Column, RawTable, Reading, ReadOptions, Table
from woodlot.schema.cells import MIXED, cell_texts, is_text
from woodlot.schema.features import parsed_like_model
from woodlot.schema.sources import column_type_of, find_columns
from woodlot.schema.tables import kept_columns, rename_kept_columns
from woodlot.training.validation import RequestPart


def own_cells(parts: Iterable[RawTable], names: Mapping[str, str]) -> Iterator[Table]:
    """Columns as the text that their file holds, under their names in the scored table."""
    columns = [Column(name=name, type="text") for name in names.values()]
    for part in parts:
        cells = [part.cells[name] for name in names]
        texts = [each.cast(pa.string()) if is_text(each) else cell_texts(each) for each in cells]
        yield Table(pa.table(texts, list(names.values())), columns)


def changed_by_typing(
    own: StoredTable, table: StoredTable, names: Mapping[str, str]
) -> dict[str, str]:
    """The columns whose typed values would say something else than their cells do."""
    names = {old: new for old, new in names.items() if new in own.header.data.column_names}
    typed, changed = Rechunker(table.chunks(list(names))), set[str]()
    for part in own.chunks():
        values = typed.take(part.num_rows)
        changed.update(
            old
            for old, new in names.items()
            if old not in changed and not _says_the_same(values[old], part[new])
        )
    return {old: new for old, new in names.items() if old in changed}


def _says_the_same(values: pa.ChunkedArray, cells: pa.ChunkedArray) -> bool:
    written, cells = values.cast(pa.string()).fill_null(""), cells.fill_null("")
    is_same = pc.equal(written, cells)
    if not is_text(values):
        is_same = pc.or_(is_same, pc.equal(pc.binary_join_element_wise(written, ".0", ""), cells))
    return bool(pc.all(is_same).as_py())


def with_cells(part: Table, cells: pa.Table) -> Table:
    """Some rows of the scored table, with these columns as text."""
    names, own = part.data.column_names, set(cells.column_names)
    arrays = [(cells if name in own else part.data)[name] for name in names]
    columns = [
        Column(name=column.name, type="text") if column.name in own else column
        for column in part.columns
    ]
    return Table(pa.table(arrays, names), columns)


# MERGED from woodlot.training.scoring:
# Scores a stored table a part at a time, into a table of kept columns and predictions.


class ScoringRequest(RequestPart):
    keep: list[str] | None = Field(None, description="Columns to copy, or `*` for all.")
    threshold: float | None = Field(
        None, ge=0, le=1, description="Binary only: used in place of the model's own."
    )


@dataclass(frozen=True)
class SourceFile:
    """The file that a stored table was typed from."""

    reading: Reading
    options: ReadOptions
    read: Callable[[], Iterator[RawTable]]


@dataclass(frozen=True, eq=False)
class ScoringPlan:
    model: TrainedModel
    threshold: float | None
    table: StoredTable
    keep: list[str]
    inputs: list[str]
    """The model's columns, as the table spells them."""
    reads_source: bool
    """Whether the model must read the uploaded file by its own rules."""

    @property
    def kept_names(self) -> dict[str, str]:
        """What each kept column is called in the scored table."""
        results = self.model.result_columns(_score_empty_row(self))
        return dict(zip(self.keep, rename_kept_columns(self.keep, results), strict=True))


def plan_scoring(
    request: ScoringRequest, model: TrainedModel, table: StoredTable, source: SourceFile | None
) -> ScoringPlan:
    names = table.header.data.column_names
    keep = kept_columns(request.keep, names)
    inputs = find_columns(model.schema.columns, names)
    reads_source = source is not None and not parsed_like_model(
        model.schema.columns, table.header.select(inputs), source.reading, source.options
    )
    return ScoringPlan(model, request.threshold, table, keep, inputs, reads_source)


def check_scoring(plan: ScoringPlan, source: SourceFile | None) -> list[WarningItem]:
    """Refuse now what the job would fail at."""
    model, warnings = plan.model, PartWarnings()
    _score_empty_row(plan)  # Refuses a threshold that cannot apply.
    if source is None:
        # Nothing else would tell before the job that a column holds another type.
        model.schema.encode(plan.table.read(plan.inputs, 0))
    elif plan.reads_source:
        for part in source.read():
            warnings.add(part.cells.num_rows, model.schema.encode(part)[1])
    return warnings.merged()


def spelled_in_file(plan: ScoringPlan, source: SourceFile) -> dict[str, str]:
    """The `kept_names` of the columns that the file holds as text. Typing keeps the others."""
    if not plan.keep:
        return {}
    cells = next(source.read()).cells
    are_text = {name for name in plan.keep if is_text(cells[name]) or cells[name].type == MIXED}
    return {old: new for old, new in plan.kept_names.items() if old in are_text}


def score_table(
    plan: ScoringPlan, source: SourceFile | None, own_cells: StoredTable | None, context: FitContext
) -> Iterator[Table]:
    """Consecutive parts of the scored table. What the rows gave cause for goes to `context`."""
    groups = range(len(plan.table.groups))
    results: Iterator[tuple[ScoredRows, list[WarningItem]]]
    if source is not None and plan.reads_source:
        results = map(partial(_score, plan, context.n_threads), source.read())
    elif context.cluster is not None:
        results = context.cluster.map(partial(_score_group, plan, 1), groups)
    else:
        results = map(partial(_score_group, plan, context.n_threads), groups)
    head, kept = plan.table.header.select(plan.keep), Rechunker(plan.table.chunks(plan.keep))
    changed = changed_by_typing(own_cells, plan.table, plan.kept_names) if own_cells else {}
    texts = Rechunker(own_cells.chunks(list(changed.values())) if own_cells else [])
    warnings, n_done = PartWarnings(), 0
    for scored, found in results:
        n_rows = len(scored.predictions)
        warnings.add(n_rows, found)
        part = head.with_data(kept.take(n_rows)) if plan.keep else head
        if changed:
            part = with_cells(part, texts.take(n_rows).rename_columns(list(changed)))
        yield _beside(part, plan.model, scored)
        n_done += n_rows
        context.report_progress(n_done / plan.table.n_rows)
    context.warnings.extend(warnings.merged())


def _score_empty_row(plan: ScoringPlan) -> ScoredRows:
    features, _ = plan.model.schema.encode_rows([dict.fromkeys(plan.model.schema.names)])
    return plan.model.score(features, threshold=plan.threshold)


def _score_group(
    plan: ScoringPlan, n_threads: int, group: int
) -> tuple[ScoredRows, list[WarningItem]]:
    return _score(plan, n_threads, plan.table.read(plan.inputs, group))


def _score(
    plan: ScoringPlan, n_threads: int, part: Table | RawTable
) -> tuple[ScoredRows, list[WarningItem]]:
    features, warnings = plan.model.schema.encode(part)
    return plan.model.score(features, threshold=plan.threshold, n_threads=n_threads), warnings


def _beside(kept: Table, model: TrainedModel, scored: ScoredRows) -> Table:
    arrays, results = list(kept.data.columns), model.result_columns(scored)
    names = rename_kept_columns([column.name for column in kept.columns], results)
    columns = [
        column.model_copy(update={"name": name})
        for column, name in zip(kept.columns, names, strict=True)
    ]
    label_type = pa.array(model.target.classes or [0.0]).type
    for name, cells in results.items():
        array = pa.array(cells, label_type if isinstance(cells, list) else None)
        is_whole = pa.types.is_integer(array.type)
        arrays.append(array)
        columns.append(Column(name=name, type=column_type_of(name, array.type), whole=is_whole))
    return Table(pa.table(arrays, [column.name for column in columns]), columns)
