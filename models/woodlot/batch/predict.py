"""Scores a stored table chunk by chunk, into a table of predictions and kept columns.

Kept columns must come back as they were uploaded: 1.10 may be a key, and type inference would turn
it into 1.1. So their original text is used wherever the typed value would be written differently.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from woodlot.base.arrays import Array
from woodlot.base.context import FitContext
from woodlot.base.data import FeatureMatrix
from woodlot.base.warnings import WarningItem
from woodlot.batch.stored_values import parsed_like_model
from woodlot.explain.contributions import SAMPLED_WARNING
from woodlot.explain.results import ExplainedRows
from woodlot.io import StoredTable
from woodlot.io.chunks import ChunkWarnings, Rechunker
from woodlot.model.trained import TrainedModel
from woodlot.runtime.threads import spans
from woodlot.schema import Column, RawTable, Reading, ReadOptions, Table
from woodlot.schema.cells import MIXED, cell_texts, is_text
from woodlot.schema.sources import column_type_of, find_columns
from woodlot.schema.tables import kept_columns, match_names, rename_kept_columns
from woodlot.training.validation import RequestPart
from woodlot.trees.simd import LANES

Coverage = Annotated[
    float | None,
    Field(gt=0, lt=1, description="Regression only: the coverage of an interval, such as 0.9."),
]


class ScoringRequest(RequestPart):
    keep: list[str] | None = Field(None, description="Columns to return as sent, or `*` for all.")
    threshold: float | None = Field(
        None, ge=0, le=1, description="Binary only: overrides the model's threshold."
    )
    interval: Coverage = None
    reasons: int | None = Field(
        None,
        ge=1,
        description="How many columns to name for each row: those that push it most towards the "
        "positive class, the predicted one of several classes, or a higher amount.",
    )
    explain: bool = Field(False, description="Add each column's contribution to each score.")

    @property
    def needs_contributions(self) -> bool:
        return self.explain or self.reasons is not None


class _ScoredChunk(NamedTuple):
    columns: dict[str, Any]
    """Arrays, or lists of labels."""
    warnings: list[WarningItem]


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
    request: ScoringRequest
    table: StoredTable
    keep: list[str]
    inputs: list[str]
    """The model's columns, as the table spells them."""
    reads_source: bool
    """Whether the uploaded file must be parsed again, because the model's rules differ."""

    @property
    def kept_names(self) -> dict[str, str]:
        """Each kept column's name in the result. It differs if it clashes with a prediction's."""
        results = _score_blank_row(self)
        return dict(zip(self.keep, rename_kept_columns(self.keep, results), strict=True))


def plan_scoring(
    request: ScoringRequest, model: TrainedModel, table: StoredTable, source: SourceFile | None
) -> ScoringPlan:
    names = table.header.data.column_names
    keep = kept_columns(request.keep, names)
    inputs = find_columns(model.schema.columns, names)
    if exposure := model.schema.exposure_reader:
        inputs.append(exposure.find(names))
    reads_source = source is not None and not parsed_like_model(
        model.schema.inputs, table.header.select(inputs), source.reading, source.options
    )
    return ScoringPlan(model, request, table, keep, inputs, reads_source)


def check_scoring(plan: ScoringPlan, source: SourceFile | None) -> list[WarningItem]:
    """Raise the errors that the job would run into, before it is queued."""
    model, warnings = plan.model, ChunkWarnings()
    _score_blank_row(plan)  # Rejects the options that do not suit the model.
    if source is not None and plan.reads_source:
        for chunk in source.read():
            warnings.add(chunk.cells.num_rows, model.schema.encode(chunk)[1])
    else:
        if exposure := model.schema.exposure_reader:
            exposure.read(plan.table.read(plan.inputs[-1:]))
        if source is None:
            # The first row group is enough to show that a column has the wrong type.
            model.schema.encode(plan.table.read(plan.inputs, 0))
    is_sampled = plan.request.needs_contributions and model.explainer.method == "sampled"
    return [*warnings.merged(), SAMPLED_WARNING] if is_sampled else warnings.merged()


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
    results: Iterator[_ScoredChunk]
    if plan.request.needs_contributions:
        results = _score_and_explain(plan, source, context)
    elif source is not None and plan.reads_source:
        results = map(partial(_score, plan, context.n_threads), source.read())
    elif context.cluster is not None:
        results = context.cluster.map(partial(_score_group, plan, 1), groups)
    else:
        results = map(partial(_score_group, plan, context.n_threads), groups)
    header, kept = plan.table.header.select(plan.keep), Rechunker(plan.table.chunks(plan.keep))
    changed = _altered_columns(originals, plan.table, plan.kept_names) if originals else {}
    texts = Rechunker(originals.chunks(list(changed.values())) if originals else [])
    warnings, n_done = ChunkWarnings(), 0
    for columns, chunk_warnings in results:
        n_rows = len(columns["prediction"])
        warnings.add(n_rows, chunk_warnings)
        chunk = header.with_data(kept.take(n_rows)) if plan.keep else header
        if changed:
            chunk = chunk.with_original_cells(texts.take(n_rows).rename_columns(list(changed)))
        yield _with_predictions(chunk, plan.model, columns)
        n_done += n_rows
        context.report_progress(n_done / plan.table.n_rows)
    context.warnings.extend(warnings.merged())


def _score_blank_row(plan: ScoringPlan) -> dict[str, Any]:
    model, request, rows = plan.model, plan.request, [plan.model.schema.blank_row()]
    features, _ = model.schema.encode_rows(rows)
    columns = _predict(plan, features, 1)
    if request.needs_contributions:
        explained = model.explain(features.values, rows)
        columns |= explained.flat_columns(rows, reasons=request.reasons, explain=request.explain)
    return columns


def _score_group(plan: ScoringPlan, n_threads: int, group: int) -> _ScoredChunk:
    return _score(plan, n_threads, plan.table.read(plan.inputs, group))


def _score(plan: ScoringPlan, n_threads: int, chunk: Table | RawTable) -> _ScoredChunk:
    features, warnings = plan.model.schema.encode(chunk)
    return _ScoredChunk(_predict(plan, features, n_threads), warnings)


def _predict(plan: ScoringPlan, features: FeatureMatrix, n_threads: int) -> dict[str, Any]:
    threshold, interval = plan.request.threshold, plan.request.interval
    scored = plan.model.score(features, threshold=threshold, interval=interval, n_threads=n_threads)
    return plan.model.result_columns(scored)


def _score_and_explain(
    plan: ScoringPlan, source: SourceFile | None, context: FitContext
) -> Iterator[_ScoredChunk]:
    """Explaining costs far more than reading and scoring, so only it goes to the cluster."""
    request, table, n_done = plan.request, plan.table, 0
    chunks: Iterator[Table | RawTable]
    # Reasons quote their cells, which only the file has as they were sent.
    if source is not None and (plan.reads_source or request.reasons):
        chunks = source.read()
    else:
        chunks = map(partial(table.read, plan.inputs), range(len(table.groups)))
    for chunk in chunks:
        features, warnings = plan.model.schema.encode(chunk)
        cells, parts = chunk.cells if isinstance(chunk, RawTable) else chunk.data, []
        # Only `explain` shows words, which cost several explanations more.
        texts = plan.model.schema.text_names if request.explain else []
        of_texts = cells.select(list(match_names(texts, cells.column_names).values()))
        for part in _explain_in_parts(plan.model, features.values, of_texts, context):
            parts.append(part)
            n_done += len(part.outputs)
            context.report_progress(n_done / table.n_rows)
        explained = ExplainedRows.concatenate(parts).flat_columns(
            cells, reasons=request.reasons, explain=request.explain
        )
        yield _ScoredChunk(_predict(plan, features, context.n_threads) | explained, warnings)


def _explain_in_parts(
    model: TrainedModel, values: Array, texts: pa.Table, context: FitContext
) -> Iterator[ExplainedRows]:
    """A chunk can take an hour, so progress and the cluster's tasks go by much smaller parts."""
    n_threads = context.n_threads if context.cluster is None else 1
    size = model.explainer.rows_per_task // model.explanations_per_row(words=texts.num_columns > 0)
    # A slice of a table would take all the table's cells with it to the cluster.
    parts = [
        (values[rows], texts.take(np.arange(rows.start, rows.stop)) if texts.num_columns else None)
        for rows in spans(len(values), n_threads * max(LANES, size))
    ]
    explain = partial(_explain_part, model, n_threads)
    return map(explain, parts) if context.cluster is None else context.cluster.map(explain, parts)


def _explain_part(
    model: TrainedModel, n_threads: int, part: tuple[Array, pa.Table | None]
) -> ExplainedRows:
    return model.explain(*part, n_threads=n_threads)


def _with_predictions(kept: Table, model: TrainedModel, results: dict[str, Any]) -> Table:
    """The kept columns followed by the prediction columns."""
    arrays = list(kept.data.columns)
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
