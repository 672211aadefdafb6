"""Logging for the API, the workers and their children: text on a terminal, else JSON lines."""

import asyncio
import logging
import sys
import time
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, NamedTuple

from pydantic_core import to_json

from woodlot_service.settings import Settings

log_context: ContextVar[dict[str, str] | None] = ContextVar("log_context", default=None)
"""The ids of the current request or job and of its model, which are added to every log line."""

_MAX_DELAY_SECONDS = 0.02
_MAX_BUFFERED_LINES = 12
"""This many request lines fit in 4 KB, which a pipe never mixes with another process's writes."""


def configure_logging(settings: Settings) -> None:
    format = settings.log_format or ("text" if sys.stderr.isatty() else "json")
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if format == "json" else _TextFormatter())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    for name in ("woodlot_service", "uvicorn"):
        logging.getLogger(name).setLevel(settings.log_level.upper())


def add_to_log_context(**ids: str) -> None:
    if (context := log_context.get()) is not None:
        context.update(ids)


def log_fields(**values: Any) -> dict[str, Any]:
    """The `extra` argument for a log call whose JSON line should have these fields."""
    return {"fields": values}


class _Line(NamedTuple):
    time: float
    message: str
    fields: dict[str, Any]


class BufferedLog:
    """Logs frequent `info` lines of the event loop, several to a record.

    A record for each request would take a tenth of a one-row prediction's time.
    """

    def __init__(self, logger: logging.Logger) -> None:
        self._logger = logger
        self._lines: list[_Line] = []
        self._timer: asyncio.TimerHandle | None = None

    def info(self, message: str, fields: dict[str, Any]) -> None:
        self._lines.append(_Line(time.time(), message, (log_context.get() or {}) | fields))
        if len(self._lines) >= _MAX_BUFFERED_LINES:
            self._write()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_MAX_DELAY_SECONDS, self.flush)

    def flush(self) -> None:
        self._timer = None
        if self._lines:
            self._write()

    def _write(self) -> None:
        lines, self._lines = self._lines, []
        self._logger.info("%d lines", len(lines), extra={"lines": lines})


def _lines_of(record: logging.LogRecord) -> list[_Line]:
    if lines := getattr(record, "lines", None):
        return list(lines)
    fields = (log_context.get() or {}) | getattr(record, "fields", {})
    return [_Line(record.created, record.getMessage(), fields)]


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level, error = record.levelname.lower(), {}
        if record.exc_info:
            error["exception"] = self.formatException(record.exc_info).encode(errors="replace")
        objects = [
            {
                "time": datetime.fromtimestamp(seconds, UTC),
                "level": level,
                "process": record.process,
                "message": message.encode(errors="replace"),
                **fields,
                **error,
            }
            for seconds, message, fields in _lines_of(record)
        ]
        return b"\n".join(map(to_json, objects)).decode()


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return "\n".join(self._text(record, *line) for line in _lines_of(record))

    def _text(
        self, record: logging.LogRecord, seconds: float, message: str, fields: dict[str, Any]
    ) -> str:
        timestamp = datetime.fromtimestamp(seconds).isoformat(" ", "milliseconds").replace(".", ",")
        ids = [f"{of} {fields[f'{of}_id']}" for of in ("request", "model") if f"{of}_id" in fields]
        line = f"{timestamp} {record.levelname} [{record.process}] {message}"
        return f"{line} ({', '.join(ids)})" if ids else line
