"""Runs the API under uvicorn."""

import socket
import sys
from typing import Any

import uvicorn

from woodlot_service.app import create_app
from woodlot_service.http.state import Service
from woodlot_service.monitoring.observer import Observer
from woodlot_service.settings import Settings
from woodlot_service.storage.disk import spooling_in

UVICORN_OPTIONS: dict[str, Any] = {
    "ws": "none",
    "log_config": None,
    "timeout_graceful_shutdown": 10,
}
_SWITCH_SECONDS = 0.0002
"""The event loop waits this long for a busy thread's GIL, several times in each request."""


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service = service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.watcher.close()
        await super().shutdown(sockets)


def run_api(settings: Settings, *, host: str, port: int) -> None:
    sys.setswitchinterval(_SWITCH_SECONDS)
    service = Service(settings)
    app = Observer(create_app(service), service.figures)
    config = uvicorn.Config(app, host=host, port=port, access_log=False, **UVICORN_OPTIONS)
    with spooling_in(settings.folder("uploads")):
        _Server(config, service).run()
