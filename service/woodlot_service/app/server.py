"""Runs the API under uvicorn, and logs each request."""

import logging
import random
import re
import socket
import sys
import time
from typing import Any

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from woodlot_service.app import create_app
from woodlot_service.app.monitoring import PrometheusMetrics
from woodlot_service.http.protocol import HttpProtocol
from woodlot_service.http.state import Service
from woodlot_service.jobs.watcher import JobWatcher
from woodlot_service.logs import BufferedLog, log_context
from woodlot_service.settings import Settings
from woodlot_service.storage.disk import spooling_in

log = logging.getLogger(__name__)

UVICORN_OPTIONS: dict[str, Any] = {
    "ws": "none",
    "log_config": None,
    "timeout_graceful_shutdown": 10,
}

_SWITCH_SECONDS = 0.0002
"""The GIL switch interval: the longest that a busy thread can block the event loop at once."""
_ID_HEADER = b"x-request-id"
_VALID_ID = re.compile(rb"[\w.:=+/-]{1,128}")


def run_api(settings: Settings, *, host: str, port: int) -> None:
    sys.setswitchinterval(_SWITCH_SECONDS)
    app = create_app(Service(settings))
    logged_app = RequestLogger(app, app.state.metrics)
    config = uvicorn.Config(
        logged_app, host=host, port=port, http=HttpProtocol, access_log=False, **UVICORN_OPTIONS
    )
    with spooling_in(settings.folder("uploads")):
        _Server(config, app.state.watcher).run()


class _Server(uvicorn.Server):
    """Releases the requests that wait for jobs, so that they do not delay a shutdown."""

    def __init__(self, config: uvicorn.Config, watcher: JobWatcher) -> None:
        super().__init__(config)
        self._watcher = watcher

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._watcher.close()
        await super().shutdown(sockets)


class RequestLogger:
    """Middleware that gives each request an id, logs it, and counts it for Prometheus.

    It wraps the whole application, so that even a 500 response carries the id.
    """

    def __init__(self, app: ASGIApp, metrics: PrometheusMetrics) -> None:
        self._app = app
        self._metrics = metrics
        self._log = BufferedLog(log)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            self._log.flush()  # The lifespan has ended, and the process is about to.
            return
        started, status, request_id = time.perf_counter(), 500, _request_id(scope)
        # Each request runs in its own task, so the variable needs no reset.
        log_context.set({"request_id": request_id.decode()})

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (_ID_HEADER, request_id)]
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        finally:
            self._record(scope, status, time.perf_counter() - started)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        route = getattr(scope.get("route"), "path", "other")
        self._metrics.requests.add(scope["method"], route, status, seconds)
        if not log.isEnabledFor(logging.INFO):
            return
        # The raw path cannot contain a decoded line break, or a query that may hold a key.
        method, path = scope["method"], scope["raw_path"].decode("latin-1")
        fields = {
            "method": method,
            "path": path,
            "status": status,
            "duration_ms": round(seconds * 1000, 2),
            "client": (scope["client"] or [None])[0],
        }
        self._log.info(f"{method} {path} {status}", fields)


def _request_id(scope: Scope) -> bytes:
    """The client's X-Request-ID if it is safe to log, or else a new id."""
    for name, value in scope["headers"]:
        if name == _ID_HEADER and _VALID_ID.fullmatch(value):
            return bytes(value)
    return b"%016x" % random.getrandbits(64)
