"""Reads a prediction request, and has the model score its rows."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from fastapi import Response
from starlette.concurrency import run_in_threadpool

from woodlot.errors import InputError, Notice
from woodlot.explain.contributions import SAMPLED, Explanation
from woodlot.model import Scored
from woodlot.schema.parts import PartNotices, join_row_numbers
from woodlot_service.http.bodies import Body
from woodlot_service.http.fields import from_text, repeated_field, validate
from woodlot_service.http.state import Result, Service
from woodlot_service.limits import RowLimit
from woodlot_service.predictions.encoding import Encoded, Rows, encode_file, encode_rows
from woodlot_service.predictions.schemas import PredictBody, PredictFile
from woodlot_service.registry.cache import Served
from woodlot_service.settings import Settings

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


class Answer(NamedTuple):
    served: Served
    scored: Scored
    notices: list[Notice]
    kept: Rows
    row_numbers: list[int] | None = None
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
        rows = encode_rows(service.settings, served.model, asked)
        scored = await service.batcher.score(served.model, rows.features, asked.threshold)
        service.figures.predicted_rows.inc(len(asked.rows))
        return write(Answer(served, scored, rows.notices, rows.kept))
    run = run_in_threadpool if is_light and body.is_small_text else service.run_heavy
    return await run(lambda: write(_answer(service, served, asked, body)))


def _answer(
    service: Service, served: Served, asked: PredictBody | PredictFile, body: Body
) -> Answer:
    model, n_threads = served.model, service.n_threads
    if isinstance(asked, PredictBody):
        parts: Iterable[Encoded] = [encode_rows(service.settings, model, asked)]
    else:
        parts = encode_file(service, model, asked, body)
    scored, kept, numbers, explanations = [], [], [], []
    notices, of_rows = list[Notice](), PartNotices()
    for part in parts:
        scored.append(model.score(part.features, threshold=asked.threshold, n_threads=n_threads))
        if asked.explain:
            explanations += model.explanations(part.features, n_threads=n_threads)
        kept += part.kept
        numbers.append((part.features.n_rows, part.row_numbers))
        notices += part.file_notices
        of_rows.add(part.features.n_rows, part.notices)
    notices += of_rows.merged()
    notices += [SAMPLED] if asked.explain and model.explainer.method == "sampled" else []
    service.figures.predicted_rows.inc(sum(n_rows for n_rows, _ in numbers))
    moved = join_row_numbers(numbers)
    row_numbers = None if moved is None else moved.tolist()
    return Answer(served, Scored.joined(scored), notices, kept, row_numbers, explanations or None)
