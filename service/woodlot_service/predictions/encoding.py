"""Encodes a request's rows as feature matrices, one chunk at a time, within the row limits.

This module also estimates a request's cost, which sets its row limit and where it runs.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

from woodlot.base.arrays import Integers
from woodlot.base.data import FeatureMatrix
from woodlot.base.errors import InputError
from woodlot.base.limits import Limits
from woodlot.base.warnings import WarningItem
from woodlot.explain.results import Cells
from woodlot.io import read_chunks
from woodlot.model.trained import TrainedModel
from woodlot.runtime.threads import spans
from woodlot.schema import RawTable, ReadOptions, json_rows
from woodlot.schema.cells import quote
from woodlot.schema.tables import kept_columns, require_object
from woodlot_service.backend import limits_of
from woodlot_service.http.bodies import Body
from woodlot_service.http.fields import validate
from woodlot_service.http.load import Size
from woodlot_service.http.replies import json_text
from woodlot_service.predictions.schemas import PredictOptions
from woodlot_service.settings import Settings

JsonRows = list[dict[str, Any]]
RowChunks = Callable[[], Iterable[JsonRows]]
"""A function that yields the same chunks on each call. Only one chunk is in memory at a time."""

_CELLS_PER_CHUNK = 100_000
_MAX_BYTES_PER_CHARACTER = 4
_VALUES_PER_ROW = 20
"""An ordinary row of the reply has up to this many probabilities, bounds and kept cells."""
_STEPS_PER_EXPLANATION = 4_500_000
"""The cost of explaining an ordinary row. A thousand such rows take about 30 core-seconds."""
_CONTRIBUTIONS_PER_ROW = 2000
"""An ordinary explanation covers up to this many columns."""
_CELLS_PER_REASON = 3
_CELLS_PER_TEXT = 1000
"""Finding the words of a text takes about as long as writing this many values."""
_SAMPLED_FRACTION = 0.1
"""Sampled explanations get this fraction of the row limit."""
_TREES_PER_CELL = 100
"""Passing a row through this many trees takes as long as writing one value of the reply."""
_TREES_PER_INTERVAL = 200
"""An interval's width comes from a small model, which costs about as much as this many trees."""


class EncodedChunk(NamedTuple):
    """One chunk of a request's rows, ready for the model."""

    sent: JsonRows | RawTable
    features: FeatureMatrix
    warnings: list[WarningItem]
    kept: bytes | None
    """The columns to echo, as a JSON array, which takes far less memory than Python objects."""
    row_numbers: Integers | None = None
    file_warnings: tuple[WarningItem, ...] = ()
    """Warnings about the file's layout, rather than about these rows."""

    @property
    def cells(self) -> Cells:
        return self.sent.cells if isinstance(self.sent, RawTable) else self.sent


def encode_rows(
    settings: Settings, model: TrainedModel, options: PredictOptions, chunks: RowChunks
) -> Iterator[EncodedChunk]:
    """Encode rows that came as JSON objects."""
    keep = kept_columns(options.keep, _keys(chunks)) if options.keep else []
    limits, n_rows = prediction_limits(settings, model, options, len(keep)), 0
    for rows in chunks():
        limits.check_rows(n_rows + len(rows))
        if model.schema.text_names:
            _check_cell_lengths(rows, n_rows, limits)
        features, warnings = model.schema.encode_rows(rows, n_rows)
        kept = json_text([{name: row.get(name) for name in keep} for row in rows]) if keep else None
        n_rows += len(rows)
        yield EncodedChunk(rows, features, warnings, kept)


def encode_file(
    settings: Settings, model: TrainedModel, options: PredictOptions, body: Body
) -> Iterator[EncodedChunk]:
    """Encode a table file, parsing its cells by the model's rules."""
    body.check_has_table()
    read_options = options.model_dump(include=set(ReadOptions.model_fields), exclude_unset=True)
    limits, n_rows = prediction_limits(settings, model, options, len(options.keep or [])), 0
    for chunk in read_chunks(body.content, validate(ReadOptions, read_options), limits):
        keep = kept_columns(options.keep, chunk.cells.column_names)
        n_rows += chunk.cells.num_rows
        prediction_limits(settings, model, options, len(keep)).check_rows(n_rows)
        kept = json_text(json_rows(chunk.cells.select(keep))) if keep else None
        yield EncodedChunk(
            chunk, *model.schema.encode(chunk), kept, chunk.row_numbers, tuple(chunk.warnings)
        )


def rows_of_columns(columns: dict[str, list[Any]]) -> RowChunks:
    """Rows from a table that was sent as one list per column."""
    first = next(iter(columns), "")
    for name, cells in columns.items():
        if len(cells) != len(columns[first]):
            raise InputError(
                "invalid_field",
                f"{name!r:.100} has {len(cells)} values and {first!r:.100} has "
                f"{len(columns[first])}; give each one a row",
            )
    slices = _chunk_spans(len(columns[first]), len(columns))

    def chunks() -> Iterator[JsonRows]:
        for span in slices:
            rows = zip(*(cells[span] for cells in columns.values()), strict=True)
            yield [dict(zip(columns, row, strict=True)) for row in rows]

    return chunks


def rows_of_lists(names: Sequence[str], lists: list[list[Any]]) -> RowChunks:
    """Rows from a table that was sent as one list per row."""
    for number, cells in enumerate(lists, 1):
        if len(cells) != len(names):
            message = f"row {number} has {len(cells)} values for {len(names)} columns"
            raise InputError("invalid_rows", message)
    slices = _chunk_spans(len(lists), len(names))
    return lambda: ([dict(zip(names, row, strict=True)) for row in lists[span]] for span in slices)


def prediction_limits(
    settings: Settings, model: TrainedModel, options: PredictOptions, n_kept: int
) -> Limits:
    """The limits for one request. Rows that are wide or costly to explain lower the row limit."""
    n_values = _numbers_per_row(model, options) + n_kept
    scored = limits_of(settings, "max_prediction_rows", _VALUES_PER_ROW / max(1, n_values))
    if not options.needs_contributions:
        return scored
    explainer, n_explanations = model.explainer, model.explanations_per_row(words=options.explain)
    fraction = min(
        _STEPS_PER_EXPLANATION / max(1, explainer.cost_per_row * n_explanations),
        _CONTRIBUTIONS_PER_ROW / len(model.schema.columns),
        _SAMPLED_FRACTION / n_explanations if explainer.method == "sampled" else 1,
    )
    explained = limits_of(settings, "max_explained_rows", fraction)
    return min(scored, explained, key=attrgetter("max_rows"))


def size_of_work(model: TrainedModel, options: PredictOptions, n_rows: int) -> Size:
    """The size class of a request with a small body, judged by the cost of scoring its rows.

    One row is always small, because it is scored sooner than another process could load the model.
    """
    if n_rows == 1:
        return Size.SMALL
    n_trees = model.n_trees + (_TREES_PER_INTERVAL if options.interval else 0)
    size = Size.of_cells(n_rows * (_numbers_per_row(model, options) + n_trees / _TREES_PER_CELL))
    if not options.needs_contributions:
        return size
    n_explanations = n_rows * model.explanations_per_row(words=options.explain)
    steps = model.explainer.cost(n_explanations) / _STEPS_PER_EXPLANATION
    n_columns = len(model.schema.columns)
    n_cells = n_rows * (n_columns + _CELLS_PER_REASON * min(options.reasons or 0, n_columns))
    n_cells += n_rows * options.explain * len(model.schema.text_names) * _CELLS_PER_TEXT
    return max(size, Size.of(steps, small=4, medium=30), Size.of_cells(n_cells))


def _numbers_per_row(model: TrainedModel, options: PredictOptions) -> int:
    """The probabilities, rate and bounds that a row of the reply has beside its prediction."""
    has_rate, has_bounds = model.schema.exposure is not None, options.interval is not None
    return len(model.target.classes) + has_rate + 2 * has_bounds


def _check_cell_lengths(rows: JsonRows, first_row: int, limits: Limits) -> None:
    """Hold JSON rows to the limit that a file's cells have, since text costs by its length."""
    surely_short = limits.max_cell_bytes // _MAX_BYTES_PER_CHARACTER
    for index, row in enumerate(rows, first_row):
        require_object(row, index)
        for name, cell in row.items():
            if isinstance(cell, str) and len(cell) > surely_short:
                limits.check_cell(len(cell.encode()), f"row {index + 1}, column {quote(name)}")


def _keys(chunks: RowChunks) -> Iterator[str]:
    for index, row in enumerate(chain.from_iterable(chunks())):
        require_object(row, index)
        yield from row


def _chunk_spans(n_rows: int, n_columns: int) -> list[slice]:
    if n_rows == 0:
        raise InputError("invalid_field", "there are no rows; send at least 1")
    return spans(n_rows, max(8, _CELLS_PER_CHUNK // max(1, n_columns)))
