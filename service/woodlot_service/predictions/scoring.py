"""Scores a prediction request, in the place that suits its size."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Annotated

from fastapi import Response
from starlette.concurrency import run_in_threadpool

from woodlot.base.warnings import WarningItem
from woodlot.explain.contributions import SAMPLED_WARNING
from woodlot.io.chunks import ChunkWarnings, concat_row_numbers
from woodlot.model.trained import ScoredRows, TrainedModel
from woodlot_service.backend import Backend
from woodlot_service.http.bodies import Body
from woodlot_service.http.load import Size
from woodlot_service.http.replies import Reply
from woodlot_service.http.state import Service, app_state
from woodlot_service.logs import add_to_log_context
from woodlot_service.models.cache import ModelCache, ServedModel
from woodlot_service.models.store import LOADED_BYTES_PER_BYTE, get_model, load_model
from woodlot_service.monitors.recording import ScoredChunk
from woodlot_service.monitors.spool import Spool, spool_path
from woodlot_service.monitors.watches import Watches
from woodlot_service.monitors.writer import LogWriter
from woodlot_service.predictions.batching import Batcher
from woodlot_service.predictions.counts import PredictionCounts
from woodlot_service.predictions.encoding import encode_file, encode_rows, size_of_work
from woodlot_service.predictions.requests import (
    PredictionRequest,
    PredictionResult,
    RequestParser,
    warning_codes,
    watches_of,
)

# A request this small is scored on the event loop, because a thread hand-off would cost more.
_TINY_BYTES = 16_384
_TINY_ROWS = 4


class Scorer:
    """Answers the prediction requests of one API process."""

    def __init__(self, service: Service, model_cache: ModelCache, log_writer: LogWriter) -> None:
        self.service = service
        self.counts = PredictionCounts()
        self._log_writer = log_writer
        self._model_cache = model_cache
        self._batcher = Batcher(service.settings, self.counts, log_writer)

    async def respond(self, body: Body, parse: RequestParser) -> Response:
        """Score a body on the event loop, on a thread or in a request process, by its size."""
        settings, size, n_bytes = self.service.settings, body.size_of_work, body.size
        if size is Size.SMALL:
            is_tiny = n_bytes <= _TINY_BYTES
            if is_tiny:
                request = parse(settings, body)
            else:
                request = await run_in_threadpool(parse, settings, body)
            served = await self._model_cache.get(request.options.model_id)
            add_to_log_context(model_id=served.id)
            rows = [row for chunk in request.rows() for row in chunk] if request.rows else []
            if is_tiny and 0 < len(rows) <= _TINY_ROWS and not request.options.needs_contributions:
                return await self._batcher.respond(served, request, rows, n_bytes)
            size = size_of_work(served.model, request.options, len(rows) or body.count_lines())
        if size is Size.SMALL:
            reply = await self._reply_on_thread(served, request, body)
        else:
            reply = await self._reply_in_process(size, parse, body)
        add_to_log_context(model_id=reply.model_id)
        self.counts.add(reply.model_id, reply.n_rows, reply.warning_codes)
        return reply.response()

    async def _reply_on_thread(
        self, served: ServedModel, request: PredictionRequest, body: Body
    ) -> Reply:
        watches, logged = self._log_writer.watches, list[ScoredChunk]()
        arguments = served, request, body, watches, logged.append
        reply = await self.service.make_reply(Size.SMALL, _score, *arguments)
        if logged:
            self._log_writer.add(logged, body.size)
        return reply

    async def _reply_in_process(self, size: Size, parse: RequestParser, body: Body) -> Reply:
        watches = self._log_writer.watches
        with spool_path() if watches.by_reference else nullcontext() as path:
            arguments = parse, body, watches, Spool(path)
            reply = await self.service.make_reply(size, _parse_and_score, *arguments)
            assert isinstance(reply, _SpooledReply)
            self._log_writer.add_spooled(reply.spool)
        return reply


CurrentScorer = Annotated[Scorer, app_state("scorer")]


@dataclass(kw_only=True)
class _SpooledReply(Reply):
    spool: Spool
    """The request's rows, for the logs of its monitors."""


def _parse_and_score(
    backend: Backend, parse: RequestParser, body: Body, watches: Watches, spool: Spool
) -> Reply:
    """Do all of a request's work in a request process, which has no model cache."""
    request = parse(backend.settings, body)
    model_id = get_model(backend.database, request.options.model_id).id
    served = ServedModel(model_id, _last_model(backend, model_id))
    reply = _score(backend, served, request, body, watches, partial(spool.add, backend.database))
    return _SpooledReply(**vars(reply), spool=spool)


@lru_cache(1)
def _last_model(backend: Backend, model_id: str) -> TrainedModel:
    """Keep the last model loaded, because a caller with large requests tends to send many."""
    n_bytes = get_model(backend.database, model_id).summary["size_bytes"]
    backend.allow_cached(LOADED_BYTES_PER_BYTE * n_bytes)
    return load_model(backend, model_id)


def _score(
    backend: Backend,
    served: ServedModel,
    request: PredictionRequest,
    body: Body,
    all_watches: Watches,
    record: Callable[[ScoredChunk], None],
) -> Reply:
    """Score the rows chunk by chunk, and write the reply. `record` gets any monitored chunks."""
    watches = watches_of(all_watches, request.options, served)
    model, options, n_threads = served.model, request.options, backend.n_threads
    if request.rows:
        chunks = encode_rows(backend.settings, model, options, request.rows)
    else:
        chunks = encode_file(backend.settings, model, options, body)
    scored, kept, row_numbers, explained = [], [], [], []
    score = partial(model.score, threshold=options.threshold, interval=options.interval)
    warnings, row_warnings = list[WarningItem](), ChunkWarnings()
    for chunk in chunks:
        scored.append(score(chunk.features, n_threads=n_threads))
        if watches:
            record(ScoredChunk(time.time_ns(), watches, served, chunk.sent, scored[-1]))
        if options.needs_contributions:
            cells = chunk.cells if options.explain else None
            contributions = model.explain(chunk.features.values, cells, n_threads=n_threads)
            explained.append((contributions, chunk.cells))
        kept += [chunk.kept] if chunk.kept else []
        row_numbers.append((chunk.features.n_rows, chunk.row_numbers))
        warnings += chunk.file_warnings
        row_warnings.add(chunk.features.n_rows, chunk.warnings)
    warnings += row_warnings.merged()
    warnings += [SAMPLED_WARNING] if explained and model.explainer.method == "sampled" else []
    result = PredictionResult(
        served,
        options,
        ScoredRows.concatenate(scored),
        warnings,
        kept,
        concat_row_numbers(row_numbers),
        explained,
    )
    return replace(
        request.write(result),
        n_rows=len(result.scored.predictions),
        model_id=served.id,
        warning_codes=warning_codes(warnings),
    )
