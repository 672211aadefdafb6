"""A request's rows as a model reads them: JSON rows at once, and a file a part at a time."""

from collections.abc import Generator
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from woodlot.arrays import Integers
from woodlot.data import FeatureMatrix
from woodlot.errors import Notice
from woodlot.model import TrainedModel
from woodlot.schema import ReadOptions, Schema, json_rows, read_parts
from woodlot.schema.names import kept_columns
from woodlot_service.backend import Backend
from woodlot_service.http.bodies import Body
from woodlot_service.http.fields import validate
from woodlot_service.limits import RowLimit, parsing_limits
from woodlot_service.predictions.limits import row_limit
from woodlot_service.predictions.schemas import PredictBody, PredictFile
from woodlot_service.settings import Settings

Rows = list[dict[str, Any]]


class Encoded(NamedTuple):
    features: FeatureMatrix
    notices: list[Notice]
    kept: Rows
    row_numbers: Integers | None = None
    file_notices: tuple[Notice, ...] = ()
    """About the file's layout, and not about these rows."""


def encode_rows(settings: Settings, model: TrainedModel, request: PredictBody) -> Encoded:
    keep = kept_columns(request.keep, chain.from_iterable(request.rows))
    if len(request.rows) > (limit := row_limit(settings, model, request, len(keep))).rows:
        raise limit.refusal()
    kept = [{name: row.get(name) for name in keep} for row in request.rows] if keep else []
    return Encoded(*model.schema.encode_rows(request.rows), kept)


def encode_file(
    backend: Backend, model: TrainedModel, request: PredictFile, body: Body
) -> Generator[Encoded, None, None]:
    body.check_has_table()
    settings, n_rows = backend.settings, 0
    given = request.model_dump(include=set(ReadOptions.model_fields), exclude_unset=True)
    limit = row_limit(settings, model, request, len(request.keep or []))
    arguments = (
        settings,
        body.content,
        validate(ReadOptions, given),
        limit,
        model.schema,
        request.keep,
    )
    read = _encode_parts if body.is_small_text else partial(backend.readers.iterate, _encode_parts)
    with closing(read(*arguments)) as parts:
        for part in parts:
            n_rows += part.features.n_rows
            limit = row_limit(settings, model, request, len(part.kept[0]) if part.kept else 0)
            if n_rows > limit.rows:
                raise limit.refusal()
            yield part


def _encode_parts(
    settings: Settings,
    source: Path | bytes,
    options: ReadOptions,
    limit: RowLimit,
    schema: Schema,
    keep: list[str] | None,
) -> Generator[Encoded, None, None]:
    with parsing_limits(settings, limit) as limits:
        for part in read_parts(source, options, limits):
            names = kept_columns(keep, part.cells.column_names)
            kept = json_rows(part.cells.select(names)) if names else []
            yield Encoded(*schema.encode(part), kept, part.row_numbers, tuple(part.notices))
