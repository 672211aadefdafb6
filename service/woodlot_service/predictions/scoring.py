"""Reads a prediction request, and has the model score its rows."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

from fastapi import Response
from starlette.concurrency import run_in_threadpool

from woodlot.data import FeatureMatrix
from woodlot.errors import InputError, Notice
from woodlot.explain.contributions import SAMPLED, Explanation
from woodlot.model import Scored, TrainedModel
from woodlot.schema import ReadOptions, json_rows
from woodlot.schema.names import kept_columns
from woodlot_service.datasets.uploads import read_body
from woodlot_service.http.bodies import Body
from woodlot_service.http.fields import from_text, repeated_field, validate
from woodlot_service.http.state import Result, Service
from woodlot_service.limits import RowLimit
from woodlot_service.predictions.limits import row_limit
from woodlot_service.predictions.schemas import PredictBody, PredictFile
from woodlot_service.registry.cache import Served
from woodlot_service.settings import Settings

Rows = list[dict[str, Any]]

# A request this small is answered on the event loop: handing it to a thread costs more.
_SMALL_BYTES = 16_384
_SMALL_ROWS = 4


def read_request(
    settings: Settings, body: Body, query: Sequence[tuple[str, str]]
) -> PredictBody | PredictFile:
    options = from_text(PredictFile, [*query, *body.fields])
    # With ?model_id=, other objects are the rows of a file of JSON Lines.
    if body.is_object_with_rows() if "model_id" in options else body.opens_as_object():
        fields = body.json(settings, RowLimit.of(settings, "max_prediction_rows"))
        for name, value in options.items():
            if fields.setdefault(name, value) != value:
                raise repeated_field(name)
        return validate(PredictBody, fields)
    if "model_id" not in options:
        raise InputError(
            "missing_field",
            "send a JSON object with 'model_id' and 'rows', or a table file with ?model_id=",
        )
    return validate(PredictFile, options)


class Encoded(NamedTuple):
    """A request's rows as the model reads them, and what the reply says of them."""

    features: FeatureMatrix
    notices: list[Notice]
    kept: Rows
    row_numbers: list[int] | None = None


def _encode(
    settings: Settings, model: TrainedModel, request: PredictBody | PredictFile, body: Body
) -> Encoded:
    def columns_to_keep(present: Iterable[str], n_rows: int) -> list[str]:
        keep = kept_columns(request.keep, present)
        limit = row_limit(settings, model, request, len(keep))
        if n_rows > limit.rows:
            raise limit.refusal()
        return keep

    if isinstance(request, PredictBody):
        keep = columns_to_keep(chain.from_iterable(request.rows), len(request.rows))
        kept = [{name: row.get(name) for name in keep} for row in request.rows] if keep else []
        return Encoded(*model.schema.encode_rows(request.rows), kept)
    layout = request.model_dump(include=set(ReadOptions.model_fields), exclude_unset=True)
    limit = row_limit(settings, model, request, len(request.keep or []))
    raw = read_body(settings, body, validate(ReadOptions, layout), limit)
    keep = columns_to_keep(raw.cells.column_names, raw.cells.num_rows)
    kept = json_rows(raw.cells.select(keep)) if keep else []
    features, notices = model.schema.encode(raw)
    row_numbers = None if raw.row_numbers is None else raw.row_numbers.tolist()
    return Encoded(features, [*raw.notices, *notices], kept, row_numbers)


class Answer(NamedTuple):
    served: Served
    rows: Encoded
    scored: Scored
    explanations: list[Explanation] | None = None


async def read_soon(body: Body, read: Callable[[], Result]) -> Result:
    """Read a small body on the event loop, and a large one on a thread."""
    return read() if body.size <= _SMALL_BYTES else await run_in_threadpool(read)


async def respond(
    service: Service,
    asked: PredictBody | PredictFile,
    body: Body,
    write: Callable[[Answer], Response],
) -> Response:
    """The way of every prediction, whichever protocol read it and writes its reply."""
    served = await service.models.get(asked.model_id)
    is_light = body.size <= _SMALL_BYTES and not asked.explain
    if is_light and isinstance(asked, PredictBody) and len(asked.rows) <= _SMALL_ROWS:
        rows = _encode(service.settings, served.model, asked, body)
        scored = await service.batcher.score(served.model, rows.features, asked.threshold)
        service.figures.predicted_rows.inc(len(asked.rows))
        return write(Answer(served, rows, scored))
    run = run_in_threadpool if is_light else service.run_heavy
    return await run(lambda: write(_answer(service, served, asked, body)))


def _answer(
    service: Service, served: Served, asked: PredictBody | PredictFile, body: Body
) -> Answer:
    model, explanations = served.model, None
    rows = _encode(service.settings, model, asked, body)
    scored = model.score(rows.features, threshold=asked.threshold, n_threads=service.n_threads)
    if asked.explain:
        explanations = model.explanations(rows.features, n_threads=service.n_threads)
        rows.notices.extend([SAMPLED] if model.explainer.method == "sampled" else [])
    service.figures.predicted_rows.inc(rows.features.n_rows)
    return Answer(served, rows, scored, explanations)
