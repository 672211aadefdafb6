"""Logging for the API, the workers and their children: text on a terminal, else JSON lines."""

import logging
import os
import sys
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from pydantic_core import to_json

from woodlot_service.settings import Settings

log_context: ContextVar[dict[str, str] | None] = ContextVar("log_context", default=None)
"""The ids of the current request or job and of its model, which are added to every log line."""

_handler = logging.StreamHandler()


def configure_logging(settings: Settings) -> None:
    format = settings.log_format or ("text" if sys.stderr.isatty() else "json")
    _handler.setFormatter(_JsonFormatter() if format == "json" else _TextFormatter())
    logging.basicConfig(handlers=[_handler])
    logging.captureWarnings(True)
    for name in ("woodlot_service", "uvicorn"):
        logging.getLogger(name).setLevel(settings.log_level.upper())


def add_to_log_context(**ids: str) -> None:
    if (context := log_context.get()) is not None:
        context.update(ids)


def log_fields(**values: Any) -> dict[str, Any]:
    """The `extra` argument for a log call whose JSON line should have these fields."""
    return {"fields": values}


def log_request(logger: logging.Logger, message: str, fields: dict[str, Any]) -> None:
    """Like `logger.info`, whose record and handlers would take a tenth of a one-row prediction."""
    if not isinstance(_handler.formatter, _JsonFormatter):
        logger.info("%s", message, extra=log_fields(**fields))
        return
    try:
        sys.stderr.buffer.write(_json_line(datetime.now(UTC), "info", message, fields) + b"\n")
        sys.stderr.buffer.flush()
    except OSError:  # As with a handler, a full disk or a closed pipe fails no request.
        pass


def _json_line(time: datetime, level: str, message: str, fields: dict[str, Any]) -> bytes:
    line = {
        "time": time,
        "level": level,
        "process": os.getpid(),
        "message": message.encode(errors="replace"),
        **(log_context.get() or {}),
        **fields,
    }
    return to_json(line)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = dict(getattr(record, "fields", {}))
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info).encode(errors="replace")
        time = datetime.fromtimestamp(record.created, UTC)
        return _json_line(time, record.levelname.lower(), record.getMessage(), fields).decode()


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        context = log_context.get() or {}
        ids = [
            f"{of} {context[f'{of}_id']}" for of in ("request", "model") if f"{of}_id" in context
        ]
        line = f"{self.formatTime(record)} {record.levelname} [{record.process}] {record.message}"
        return f"{line} ({', '.join(ids)})" if ids else line
