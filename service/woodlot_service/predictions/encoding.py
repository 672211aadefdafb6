"""A request's rows as a model reads them, a part at a time."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from woodlot.arrays import Integers
from woodlot.data import FeatureMatrix
from woodlot.errors import Notice
from woodlot.model import TrainedModel
from woodlot.schema import ReadOptions, json_rows, read_parts
from woodlot.schema.names import kept_columns
from woodlot.schema.readers.json_objects import require_object
from woodlot_service.http.bodies import Body
from woodlot_service.http.fields import validate
from woodlot_service.http.replies import json_text
from woodlot_service.limits import parsing_limits
from woodlot_service.predictions.limits import row_limit
from woodlot_service.predictions.schemas import PredictOptions
from woodlot_service.settings import Settings

Rows = list[dict[str, Any]]
RowParts = Callable[[], Iterable[Rows]]
"""Gives the same rows at each call. Only one part of many rows is in memory at a time."""


class Encoded(NamedTuple):
    features: FeatureMatrix
    notices: list[Notice]
    kept: bytes | None
    """A JSON array of the kept cells, which takes far less memory than objects would."""
    row_numbers: Integers | None = None
    file_notices: tuple[Notice, ...] = ()
    """About the file's layout, and not about these rows."""


def encode_rows(
    settings: Settings, model: TrainedModel, options: PredictOptions, parts: RowParts
) -> Iterator[Encoded]:
    keep = kept_columns(options.keep, _keys(parts)) if options.keep else []
    limit, n_rows = row_limit(settings, model, options, len(keep)), 0
    for rows in parts():
        if n_rows + len(rows) > limit.rows:
            raise limit.refusal()
        features, notices = model.schema.encode_rows(rows, n_rows)
        kept = json_text([{name: row.get(name) for name in keep} for row in rows]) if keep else None
        n_rows += len(rows)
        yield Encoded(features, notices, kept)


def _keys(parts: RowParts) -> Iterator[str]:
    for index, row in enumerate(chain.from_iterable(parts())):
        require_object(row, index)
        yield from row


def encode_file(
    settings: Settings, model: TrainedModel, options: PredictOptions, body: Body
) -> Iterator[Encoded]:
    body.check_has_table()
    given = options.model_dump(include=set(ReadOptions.model_fields), exclude_unset=True)
    limit, n_rows = row_limit(settings, model, options, len(options.keep or [])), 0
    with parsing_limits(settings, limit) as limits:
        for part in read_parts(body.content, validate(ReadOptions, given), limits):
            keep = kept_columns(options.keep, part.cells.column_names)
            n_rows += part.cells.num_rows
            if n_rows > (limit := row_limit(settings, model, options, len(keep))).rows:
                raise limit.refusal()
            kept = json_text(json_rows(part.cells.select(keep))) if keep else None
            yield Encoded(*model.schema.encode(part), kept, part.row_numbers, tuple(part.notices))
