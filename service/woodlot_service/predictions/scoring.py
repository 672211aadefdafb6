"""The way of every prediction, whichever protocol reads its request and writes its reply."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from fastapi import Response
from starlette.concurrency import run_in_threadpool

from woodlot.base.arrays import Integers
from woodlot.base.warnings import (
    WarningItem,
)
from woodlot.explain.contributions import SAMPLED_WARNING, Explanation
from woodlot.io.chunks import PartWarnings, concat_row_numbers
from woodlot.model.trained import ScoredRows, TrainedModel
from woodlot_service.backend import Backend
from woodlot_service.http.bodies import Body
from woodlot_service.http.load import Size
from woodlot_service.http.replies import Reply
from woodlot_service.http.state import Service
from woodlot_service.models.cache import Served
from woodlot_service.models.store import LOADED_BYTES_PER_BYTE, get_model, load_model
from woodlot_service.predictions.cost import size_of_work
from woodlot_service.predictions.encoding import RowParts, encode_file, encode_rows
from woodlot_service.predictions.schemas import PredictOptions
from woodlot_service.settings import Settings

# A request this small is answered on the event loop: handing it to a thread costs more.
_TINY_BYTES = 16_384
_TINY_ROWS = 4


class Answer(NamedTuple):
    served: Served
    scored: ScoredRows
    warnings: list[WarningItem]
    kept: list[bytes]
    """JSON arrays of consecutive rows."""
    row_numbers: Integers | None = None
    explanations: list[Explanation] | None = None


class Question(NamedTuple):
    """A request that has been read."""

    options: PredictOptions
    rows: RowParts | None
    """None if the body is a table file."""
    write: Callable[[Answer], Reply]


Read = Callable[[Settings, Body], Question]
"""It may be sent to a request process, so it must be picklable."""


async def respond(service: Service, body: Body, read: Read) -> Response:
    size = body.size_of_work
    if size is Size.SMALL:
        is_tiny = body.size <= _TINY_BYTES
        if is_tiny:
            question = read(service.settings, body)
        else:
            question = await run_in_threadpool(read, service.settings, body)
        served = await service.models.get(question.options.model_id)
        n_rows = sum(map(len, question.rows())) if question.rows else body.count_lines()
        if is_tiny and question.rows and n_rows <= _TINY_ROWS and not question.options.explain:
            return await _respond_at_once(service, served, question, question.rows)
        size = size_of_work(served.model, question.options, n_rows)
    if size is Size.SMALL:
        reply = await service.make_reply(size, _reply, served, question, body)
    else:
        reply = await service.make_reply(size, _read_and_reply, read, body)
    service.figures.predicted_rows.inc(reply.n_rows)
    return reply.response()


async def _respond_at_once(
    service: Service, served: Served, question: Question, rows: RowParts
) -> Response:
    options = question.options
    (part,) = encode_rows(service.settings, served.model, options, rows)
    scored = await service.batcher.score(served.model, part.features, options.threshold)
    service.figures.predicted_rows.inc(part.features.n_rows)
    answer = Answer(served, scored, part.warnings, [part.kept] if part.kept else [])
    return question.write(answer).response()


def _read_and_reply(backend: Backend, read: Read, body: Body) -> Reply:
    question = read(backend.settings, body)
    model_id = get_model(backend.database, question.options.model_id).id
    return _reply(backend, Served(model_id, _last_model(backend, model_id)), question, body)


@lru_cache(1)
def _last_model(backend: Backend, model_id: str) -> TrainedModel:
    """A caller that sends many rows tends to send many requests."""
    n_bytes = get_model(backend.database, model_id).summary["size_bytes"]
    backend.allow_cached(LOADED_BYTES_PER_BYTE * n_bytes)
    return load_model(backend, model_id)


def _reply(backend: Backend, served: Served, question: Question, body: Body) -> Reply:
    model, options, n_threads = served.model, question.options, backend.n_threads
    if question.rows:
        parts = encode_rows(backend.settings, model, options, question.rows)
    else:
        parts = encode_file(backend.settings, model, options, body)
    scored, kept, numbers, explanations = [], [], [], []
    warnings, of_rows = list[WarningItem](), PartWarnings()
    for part in parts:
        scored.append(model.score(part.features, threshold=options.threshold, n_threads=n_threads))
        if options.explain:
            explanations += model.explanations(part.features, n_threads=n_threads)
        kept += [part.kept] if part.kept else []
        numbers.append((part.features.n_rows, part.row_numbers))
        warnings += part.file_warnings
        of_rows.add(part.features.n_rows, part.warnings)
    warnings += of_rows.merged()
    warnings += [SAMPLED_WARNING] if options.explain and model.explainer.method == "sampled" else []
    answer = Answer(
        served,
        ScoredRows.concatenate(scored),
        warnings,
        kept,
        concat_row_numbers(numbers),
        explanations or None,
    )
    return replace(question.write(answer), n_rows=len(answer.scored.predictions))
