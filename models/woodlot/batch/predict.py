"""Scores a stored table chunk by chunk, into a table of predictions and kept columns.

Kept columns must come back as they were uploaded: 1.10 may be a key, and type inference would turn
it into 1.1. So their original text is used wherever the typed value would be written differently.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from woodlot.base.context import FitContext
from woodlot.base.warnings import WarningItem
from woodlot.io import StoredTable
from woodlot.io.chunks import ChunkWarnings, Rechunker
from woodlot.model.trained import ScoredRows, TrainedModel
from woodlot.schema import Column, RawTable, Reading, ReadOptions, Table
from woodlot.schema.cells import MIXED, cell_texts, is_text
from woodlot.schema.features import parsed_like_model
from woodlot.schema.sources import column_type_of, find_columns
from woodlot.schema.tables import kept_columns, rename_kept_columns
from woodlot.training.validation import RequestPart


class ScoringRequest(RequestPart):
    keep: list[str] | None = Field(None, description="Columns to copy, or `*` for all.")
    threshold: float | None = Field(
        None, ge=0, le=1, description="Binary only: overrides the model's threshold."
    )


@dataclass(frozen=True)
class SourceFile:
    """The uploaded file from which a stored table was parsed."""

    reading: Reading
    options: ReadOptions
    read: Callable[[], Iterator[RawTable]]


@dataclass(frozen=True, eq=False)
class ScoringPlan:
    """A model, the table to score, and the columns to read from it."""

    model: TrainedModel
    threshold: float | None
    table: StoredTable
    keep: list[str]
    inputs: list[str]
    """The model's columns, as the table spells them."""
    reads_source: bool
    """Whether the uploaded file must be parsed again, because the model's rules differ."""

    @property
    def kept_names(self) -> dict[str, str]:
        """Each kept column's name in the result. It differs if it clashes with a prediction's."""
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
    """Raise the errors that the job would run into, before it is queued."""
    model, warnings = plan.model, ChunkWarnings()
    _score_empty_row(plan)  # Rejects a threshold for a model that is not binary.
    if source is None:
        # The first row group is enough to show that a column has the wrong type.
        model.schema.encode(plan.table.read(plan.inputs, 0))
    elif plan.reads_source:
        for chunk in source.read():
            warnings.add(chunk.cells.num_rows, model.schema.encode(chunk)[1])
    return warnings.merged()


def kept_text_columns(plan: ScoringPlan, source: SourceFile) -> dict[str, str]:
    """The `kept_names` of the columns that are text in the file. Only those can be altered."""
    if not plan.keep:
        return {}
    cells = next(source.read()).cells
    are_text = {name for name in plan.keep if is_text(cells[name]) or cells[name].type == MIXED}
    return {old: new for old, new in plan.kept_names.items() if old in are_text}


def score_table(
    plan: ScoringPlan, source: SourceFile | None, originals: StoredTable | None, context: FitContext
) -> Iterator[Table]:
    """Yield the scored table in chunks, and then add the warnings to `context`."""
    groups = range(len(plan.table.groups))
    results: Iterator[tuple[ScoredRows, list[WarningItem]]]
    if source is not None and plan.reads_source:
        results = map(partial(_score, plan, context.n_threads), source.read())
    elif context.cluster is not None:
        results = context.cluster.map(partial(_score_group, plan, 1), groups)
    else:
        results = map(partial(_score_group, plan, context.n_threads), groups)
    header, kept = plan.table.header.select(plan.keep), Rechunker(plan.table.chunks(plan.keep))
    changed = _altered_columns(originals, plan.table, plan.kept_names) if originals else {}
    texts = Rechunker(originals.chunks(list(changed.values())) if originals else [])
    warnings, n_done = ChunkWarnings(), 0
    for scored, chunk_warnings in results:
        n_rows = len(scored.predictions)
        warnings.add(n_rows, chunk_warnings)
        chunk = header.with_data(kept.take(n_rows)) if plan.keep else header
        if changed:
            chunk = chunk.with_original_cells(texts.take(n_rows).rename_columns(list(changed)))
        yield _with_predictions(chunk, plan.model, scored)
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
    plan: ScoringPlan, n_threads: int, chunk: Table | RawTable
) -> tuple[ScoredRows, list[WarningItem]]:
    features, warnings = plan.model.schema.encode(chunk)
    return plan.model.score(features, threshold=plan.threshold, n_threads=n_threads), warnings


def _with_predictions(kept: Table, model: TrainedModel, scored: ScoredRows) -> Table:
    """The kept columns followed by the prediction columns."""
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


def original_cells(chunks: Iterable[RawTable], names: Mapping[str, str]) -> Iterator[Table]:
    """Some columns as the text in their file. `names` maps each to its name in the result."""
    columns = [Column(name=name, type="text") for name in names.values()]
    for chunk in chunks:
        cells = [chunk.cells[name] for name in names]
        texts = [c.cast(pa.string()) if is_text(c) else cell_texts(c) for c in cells]
        yield Table(pa.table(texts, list(names.values())), columns)


def _altered_columns(
    original: StoredTable, table: StoredTable, names: Mapping[str, str]
) -> dict[str, str]:
    """Those of `names` whose typed values are written differently from their original text."""
    names = {old: new for old, new in names.items() if new in original.header.data.column_names}
    typed, changed = Rechunker(table.chunks(list(names))), set[str]()
    for chunk in original.chunks():
        values = typed.take(chunk.num_rows)
        changed.update(
            old
            for old, new in names.items()
            if old not in changed and not _is_written_alike(values[old], chunk[new])
        )
    return {old: new for old, new in names.items() if old in changed}


def _is_written_alike(values: pa.ChunkedArray, cells: pa.ChunkedArray) -> bool:
    written, cells = values.cast(pa.string()).fill_null(""), cells.fill_null("")
    is_same = pc.equal(written, cells)
    if not is_text(values):
        is_same = pc.or_(is_same, pc.equal(pc.binary_join_element_wise(written, ".0", ""), cells))
    return bool(pc.all(is_same).as_py())
