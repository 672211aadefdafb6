"""Scores a prediction request, whichever protocol it came by.

A protocol supplies a `RequestParser`, which turns the body into a `PredictionRequest`. That request
carries the function that writes the `PredictionResult` in the protocol's format.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Annotated, NamedTuple

import numpy as np
from fastapi import Response
from starlette.concurrency import run_in_threadpool

from woodlot.base.arrays import Integers
from woodlot.base.data import FeatureMatrix
from woodlot.base.warnings import WarningItem
from woodlot.explain.contributions import SAMPLED_WARNING
from woodlot.explain.results import Cells, ExplainedRows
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
from woodlot_service.monitors.watches import Watch, Watches
from woodlot_service.monitors.writer import LogWriter
from woodlot_service.predictions.counts import PredictionCounts
from woodlot_service.predictions.encoding import RowChunks, encode_file, encode_rows, size_of_work
from woodlot_service.predictions.schemas import PredictOptions
from woodlot_service.settings import Settings

# A request this small is scored on the event loop, because a thread hand-off would cost more.
_TINY_BYTES = 16_384
_TINY_ROWS = 4
_FULL_BATCH_ROWS = 32
_IDLE_TURNS = 2
"""A request takes one turn of the event loop to be read, and one more to reach its batch."""


class PredictionResult(NamedTuple):
    """The model's output for all the rows of a request."""

    served: ServedModel
    options: PredictOptions
    scored: ScoredRows
    warnings: list[WarningItem]
    kept: list[bytes]
    """The columns to echo, as JSON arrays of consecutive rows."""
    row_numbers: Integers | None = None
    explained: Sequence[tuple[ExplainedRows, Cells]] = ()
    """Each chunk's contributions, with the cells that its reasons quote."""

    def headers(self) -> dict[str, str]:
        """The model's id and the warning codes, for a reply whose body has no field for them."""
        (model_id, model), codes = self.served, [warning["code"] for warning in self.warnings]
        if model.decision_rule == "class_costs" and self.scored.threshold is None:
            codes.append("class_costs")
        listed = ", ".join(dict.fromkeys(codes))
        return {"Woodlot-Model": model_id} | ({"Woodlot-Warnings": listed} if listed else {})


class PredictionRequest(NamedTuple):
    """A parsed request."""

    options: PredictOptions
    rows: RowChunks | None
    """None if the body is a table file."""
    write: Callable[[PredictionResult], Reply]


RequestParser = Callable[[Settings, Body], PredictionRequest]
"""A parser may be sent to a request process, so it must be picklable."""


class Scorer:
    """Answers the prediction requests of one API process."""

    def __init__(self, service: Service, model_cache: ModelCache, log_writer: LogWriter) -> None:
        self.service = service
        self.counts = PredictionCounts()
        self._log_writer = log_writer
        self._model_cache = model_cache
        self._batcher = _Batcher()

    async def respond(self, body: Body, parse: RequestParser) -> Response:
        """Score a body on the event loop, on a thread or in a request process, by its size."""
        service, size = self.service, body.size_of_work
        if size is Size.SMALL:
            is_tiny = body.size <= _TINY_BYTES
            if is_tiny:
                request = parse(service.settings, body)
            else:
                request = await run_in_threadpool(parse, service.settings, body)
            served = await self._model_cache.get(request.options.model_id)
            add_to_log_context(model_id=served.id)
            n_rows = sum(map(len, request.rows())) if request.rows else body.count_lines()
            is_tiny = is_tiny and n_rows <= _TINY_ROWS and not request.options.needs_contributions
            if is_tiny and request.rows:
                return await self._respond_on_event_loop(served, request, request.rows, body)
            size = size_of_work(served.model, request.options, n_rows)
        if size is Size.SMALL:
            reply = await self._reply_on_thread(served, request, body)
        else:
            reply = await self._reply_in_process(size, parse, body)
        add_to_log_context(model_id=reply.model_id)
        self.counts.add(reply.model_id, reply.n_rows, reply.warning_codes)
        return reply.response()

    async def _respond_on_event_loop(
        self, served: ServedModel, request: PredictionRequest, rows: RowChunks, body: Body
    ) -> Response:
        options = request.options
        (chunk,) = encode_rows(self.service.settings, served.model, options, rows)
        scored = await self._batcher.score(served.model, chunk.features, options)
        self.counts.add(served.id, chunk.features.n_rows, _codes(chunk.warnings))
        result = PredictionResult(
            served, options, scored, chunk.warnings, [chunk.kept] if chunk.kept else []
        )
        response = request.write(result).response()
        if watches := _watches_of(self._log_writer.watches, options, served):
            logged = ScoredChunk(time.time_ns(), watches, served, chunk.sent, scored)
            self._log_writer.add([logged], body.size)
        return response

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


@dataclass(frozen=True, kw_only=True)
class _SpooledReply(Reply):
    spool: Spool
    """The request's rows, for the logs of its monitors."""


def _watches_of(
    watches: Watches, options: PredictOptions, served: ServedModel
) -> tuple[Watch, ...]:
    return watches.of(options.model_id, served.id) if options.log else ()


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
    watches = _watches_of(all_watches, request.options, served)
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
        warning_codes=_codes(warnings),
    )


def _codes(warnings: list[WarningItem]) -> list[str]:
    return list({warning["code"] for warning in warnings}) if warnings else []


@dataclass
class _Batch:
    """The rows for one model and options. The first request to resume scores them all."""

    model: TrainedModel
    threshold: float | None
    interval: float | None
    parts: list[FeatureMatrix] = field(default_factory=list)
    n_rows: int = 0
    closed: asyncio.Event = field(default_factory=asyncio.Event)

    def add(self, features: FeatureMatrix) -> slice:
        self.parts.append(features)
        start, self.n_rows = self.n_rows, self.n_rows + len(features.values)
        return slice(start, self.n_rows)

    @cached_property
    def scored(self) -> ScoredRows:
        features = self.parts[0]
        if len(self.parts) > 1:
            values = np.concatenate([part.values for part in self.parts])
            given = [part.exposures for part in self.parts if part.exposures is not None]
            exposures = np.concatenate(given) if given else None
            features = FeatureMatrix(values, features.category_counts, exposures=exposures)
        return self.model.score(features, threshold=self.threshold, interval=self.interval)


class _Batcher:
    """Scores together the tiny requests that arrive in consecutive turns of the event loop.

    One call to the model costs little more for ten rows than for one, and each stage's code stays
    in the CPU caches. A batch closes as soon as no more requests are ready, and no row's result
    depends on the other rows.
    """

    def __init__(self) -> None:
        self._open: dict[tuple[TrainedModel, float | None, float | None], _Batch] = {}

    async def score(
        self, model: TrainedModel, features: FeatureMatrix, options: PredictOptions
    ) -> ScoredRows:
        key = model, options.threshold, options.interval
        if (batch := self._open.get(key)) is None:
            batch = self._open[key] = _Batch(*key)
            self._close_when_idle(batch, 0, 0)
        rows = batch.add(features)
        await batch.closed.wait()
        return batch.scored if len(batch.parts) == 1 else batch.scored.take(rows)

    def _close_when_idle(self, batch: _Batch, n_rows_before: int, n_idle_turns: int) -> None:
        n_idle_turns = 0 if batch.n_rows > n_rows_before else n_idle_turns + 1
        if n_idle_turns < _IDLE_TURNS and batch.n_rows < _FULL_BATCH_ROWS:
            loop = asyncio.get_running_loop()
            loop.call_soon(self._close_when_idle, batch, batch.n_rows, n_idle_turns)
        else:
            del self._open[batch.model, batch.threshold, batch.interval]
            batch.closed.set()
