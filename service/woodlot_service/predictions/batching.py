"""Answers together the tiny requests that arrive in consecutive turns of the event loop.

Encoding, scoring and logging cost little more for ten rows than for one. A batch closes as soon as
no more requests are ready, and no row's result depends on the other rows.
"""

import asyncio
import time
from collections.abc import Hashable
from typing import NamedTuple

from fastapi import Response

from woodlot_service.models.cache import ServedModel
from woodlot_service.monitors.recording import ScoredChunk
from woodlot_service.monitors.writer import LogWriter
from woodlot_service.predictions.counts import PredictionCounts
from woodlot_service.predictions.encoding import EncodedChunk, JsonRows, encode_rows
from woodlot_service.predictions.requests import (
    PredictionRequest,
    PredictionResult,
    warning_codes,
    watches_of,
)
from woodlot_service.predictions.schemas import PredictOptions
from woodlot_service.settings import Settings

_MAX_REQUESTS = 32
_IDLE_TURNS = 2
"""A request takes one turn of the event loop to be read, and one more to reach its batch."""


class _Waiting(NamedTuple):
    request: PredictionRequest
    rows: JsonRows
    n_body_bytes: int
    response: asyncio.Future[Response]


class Batcher:
    def __init__(self, settings: Settings, counts: PredictionCounts, log_writer: LogWriter) -> None:
        self._settings, self._counts, self._log_writer = settings, counts, log_writer
        self._open: dict[Hashable, list[_Waiting]] = {}
        self._last_size = 1

    def respond(
        self, served: ServedModel, request: PredictionRequest, rows: JsonRows, n_body_bytes: int
    ) -> asyncio.Future[Response]:
        loop, options = asyncio.get_running_loop(), request.options
        # The name that was asked for and `log` decide which monitors get the rows.
        key = served.id, options.threshold, options.interval, options.model_id, options.log
        if (batch := self._open.get(key)) is None:
            batch = self._open[key] = []
            loop.call_soon(self._close_when_idle, key, served, 0, 0)
        response = loop.create_future()
        batch.append(_Waiting(request, rows, n_body_bytes, response))
        return response

    def _close_when_idle(
        self, key: Hashable, served: ServedModel, n_before: int, n_idle_turns: int
    ) -> None:
        n_waiting = len(self._open[key])
        n_idle_turns = 0 if n_waiting > n_before else n_idle_turns + 1
        # After a batch of one, a lone request does not wait, as its sender may be the only one.
        has_one_client = n_waiting == self._last_size == 1
        if n_idle_turns < _IDLE_TURNS and n_waiting < _MAX_REQUESTS and not has_one_client:
            loop = asyncio.get_running_loop()
            loop.call_soon(self._close_when_idle, key, served, n_waiting, n_idle_turns)
        elif batch := [each for each in self._open.pop(key) if not each.response.cancelled()]:
            self._last_size = len(batch)
            self._answer(served, batch)

    def _answer(self, served: ServedModel, batch: list[_Waiting]) -> None:
        """If the batch fails, each request is tried alone, so an error reaches only its sender."""
        try:
            responses = self._responses(served, batch)
        except Exception as error:
            if len(batch) == 1:
                batch[0].response.set_exception(error)
            else:
                for waiting in batch:
                    self._answer(served, [waiting])
        else:
            for waiting, response in zip(batch, responses, strict=True):
                waiting.response.set_result(response)

    def _responses(self, served: ServedModel, batch: list[_Waiting]) -> list[Response]:
        shared, all_rows = batch[0].request.options, [row for each in batch for row in each.rows]
        together = self._encode(served, shared, all_rows)
        scored = served.model.score(
            together.features, threshold=shared.threshold, interval=shared.interval
        )
        responses, codes, start = [], [], 0
        for (options, _, write), rows, _, _ in batch:
            own = together
            # Warnings and kept columns quote cells, so they must come from the request's own rows.
            if len(batch) > 1 and (together.warnings or options.keep):
                own = self._encode(served, options, rows)
            kept = [own.kept] if own.kept and options.keep else []
            own_scored = scored.take(slice(start, start := start + len(rows)))
            result = PredictionResult(served, options, own_scored, own.warnings, kept)
            responses.append(write(result).response())
            codes += warning_codes(own.warnings)
        # Nothing is counted or logged until every request has succeeded.
        self._counts.add(served.id, len(all_rows), codes, n_requests=len(batch))
        if watches := watches_of(self._log_writer.watches, shared, served):
            logged = ScoredChunk(time.time_ns(), watches, served, all_rows, scored)
            self._log_writer.add([logged], sum(each.n_body_bytes for each in batch))
        return responses

    def _encode(self, served: ServedModel, options: PredictOptions, rows: JsonRows) -> EncodedChunk:
        (chunk,) = encode_rows(self._settings, served.model, options, lambda: [rows])
        return chunk
