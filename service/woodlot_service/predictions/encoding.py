"""A request's rows as a model reads them, a part at a time."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from woodlot.base.arrays import Integers
from woodlot.base.data import FeatureMatrix
from woodlot.base.warnings import (
    WarningItem,
)
from woodlot.io import read_chunks
from woodlot.model.trained import TrainedModel
from woodlot.schema import ReadOptions, json_rows
from woodlot.schema.tables import kept_columns, require_object
from woodlot_service.http.bodies import Body
from woodlot_service.http.fields import validate
from woodlot_service.http.replies import json_text
from woodlot_service.predictions.cost import prediction_limits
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
