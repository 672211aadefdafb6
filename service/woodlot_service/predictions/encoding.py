"""A request's rows as a model reads them, a part at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

from woodlot.base.arrays import Integers
from woodlot.base.data import FeatureMatrix
from woodlot.base.errors import InputError
from woodlot.base.limits import Limits
from woodlot.base.warnings import (
    WarningItem,
)
from woodlot.io import read_chunks
from woodlot.model.trained import TrainedModel
from woodlot.runtime.threads import spans
from woodlot.schema import ReadOptions, json_rows
from woodlot.schema.tables import kept_columns, require_object
from woodlot_service.backend import limits_of
from woodlot_service.http.bodies import Body
from woodlot_service.http.fields import validate
from woodlot_service.http.load import Size
from woodlot_service.http.replies import json_text
from woodlot_service.predictions.schemas import PredictOptions
from woodlot_service.settings import Settings

Rows = list[dict[str, Any]]
RowParts = Callable[[], Iterable[Rows]]
"""Gives the same rows at each call. Only one part of many rows is in memory at a time."""


class Encoded(NamedTuple):
    features: FeatureMatrix
    warnings: list[WarningItem]
    kept: bytes | None
    """A JSON array of the kept cells, which takes far less memory than objects would."""
    row_numbers: Integers | None = None
    file_warnings: tuple[WarningItem, ...] = ()
    """About the file's layout, and not about these rows."""


def encode_rows(
    settings: Settings, model: TrainedModel, options: PredictOptions, parts: RowParts
) -> Iterator[Encoded]:
    keep = kept_columns(options.keep, _keys(parts)) if options.keep else []
    limits, n_rows = prediction_limits(settings, model, options, len(keep)), 0
    for rows in parts():
        limits.check_rows(n_rows + len(rows))
        features, warnings = model.schema.encode_rows(rows, n_rows)
        kept = json_text([{name: row.get(name) for name in keep} for row in rows]) if keep else None
        n_rows += len(rows)
        yield Encoded(features, warnings, kept)


def _keys(parts: RowParts) -> Iterator[str]:
    for index, row in enumerate(chain.from_iterable(parts())):
        require_object(row, index)
        yield from row


def encode_file(
    settings: Settings, model: TrainedModel, options: PredictOptions, body: Body
) -> Iterator[Encoded]:
    body.check_has_table()
    given = options.model_dump(include=set(ReadOptions.model_fields), exclude_unset=True)
    limits, n_rows = prediction_limits(settings, model, options, len(options.keep or [])), 0
    for part in read_chunks(body.content, validate(ReadOptions, given), limits):
        keep = kept_columns(options.keep, part.cells.column_names)
        n_rows += part.cells.num_rows
        prediction_limits(settings, model, options, len(keep)).check_rows(n_rows)
        kept = json_text(json_rows(part.cells.select(keep))) if keep else None
        yield Encoded(*model.schema.encode(part), kept, part.row_numbers, tuple(part.warnings))


# MERGED from woodlot_service.protocols.columns:
# Both protocols can send a table without naming the columns in each row.


_CELLS_PER_PART = 100_000


def rows_of_columns(columns: dict[str, list[Any]]) -> RowParts:
    first = next(iter(columns), "")
    for name, cells in columns.items():
        if len(cells) != len(columns[first]):
            raise InputError(
                "invalid_field",
                f"{name!r:.100} has {len(cells)} values and {first!r:.100} has "
                f"{len(columns[first])}; give each one a row",
            )
    wanted = _part_spans(len(columns[first]), len(columns))

    def parts() -> Iterator[Rows]:
        for span in wanted:
            rows = zip(*(cells[span] for cells in columns.values()), strict=True)
            yield [dict(zip(columns, row, strict=True)) for row in rows]

    return parts


def rows_of_lists(names: Sequence[str], lists: list[list[Any]]) -> RowParts:
    for number, cells in enumerate(lists, 1):
        if len(cells) != len(names):
            message = f"row {number} has {len(cells)} values for {len(names)} columns"
            raise InputError("invalid_rows", message)
    wanted = _part_spans(len(lists), len(names))
    return lambda: ([dict(zip(names, row, strict=True)) for row in lists[span]] for span in wanted)


def _part_spans(n_rows: int, n_columns: int) -> list[slice]:
    if n_rows == 0:
        raise InputError("invalid_field", "there are no rows; send at least 1")
    return spans(n_rows, max(8, _CELLS_PER_PART // max(1, n_columns)))


# MERGED from woodlot_service.predictions.cost:
# How many rows one request may have scored or explained, and how much work they are.


_VALUES_PER_ROW = 20
_STEPS_PER_EXPLANATION = 500_000
"""A thousand such rows take about half a minute of one core."""
_CONTRIBUTIONS_PER_ROW = 2000
_SAMPLED_SHARE = 0.1
_TREES_PER_CELL = 100
"""A row passes through this many trees in the time that one value of the reply takes."""


def prediction_limits(
    settings: Settings, model: TrainedModel, asked: PredictOptions, n_kept: int
) -> Limits:
    """A row that costs more than an ordinary one takes up more of the limit."""
    n_values = len(model.target.classes) + n_kept
    scored = limits_of(settings, "max_prediction_rows", _VALUES_PER_ROW / max(1, n_values))
    if not asked.explain:
        return scored
    explainer = model.explainer
    share = min(
        _STEPS_PER_EXPLANATION / max(1, explainer.cost_per_row),
        _CONTRIBUTIONS_PER_ROW / len(model.schema.columns),
        _SAMPLED_SHARE if explainer.method == "sampled" else 1,
    )
    return min(scored, limits_of(settings, "max_explained_rows", share), key=attrgetter("max_rows"))


def size_of_work(model: TrainedModel, asked: PredictOptions, n_rows: int) -> Size:
    """For a small body. One row is answered sooner than another process loads the model."""
    if n_rows == 1:
        return Size.SMALL
    size = Size.of_cells(n_rows * (len(model.target.classes) + model.n_trees / _TREES_PER_CELL))
    if not asked.explain:
        return size
    steps = n_rows * model.explainer.cost_per_row / _STEPS_PER_EXPLANATION
    contributions = n_rows * len(model.schema.columns)
    return max(size, Size.of(steps, small=4, medium=30), Size.of_cells(contributions))
