"""Logging for the API, the workers and their children: text on a terminal, else JSON lines."""

import logging
import sys
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from pydantic_core import to_json

from woodlot_service.settings import Settings

log_context: ContextVar[dict[str, str] | None] = ContextVar("log_context", default=None)
"""The ids of the current request or job and of its model, which are added to every log line."""


def configure_logging(settings: Settings) -> None:
    handler = logging.StreamHandler()
    format = settings.log_format or ("text" if sys.stderr.isatty() else "json")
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


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "process": record.process,
            "message": record.getMessage().encode(errors="replace"),
            **(log_context.get() or {}),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info).encode(errors="replace")
        return to_json(line).decode()


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        context = log_context.get() or {}
        ids = [
            f"{of} {context[f'{of}_id']}" for of in ("request", "model") if f"{of}_id" in context
        ]
        line = f"{self.formatTime(record)} {record.levelname} [{record.process}] {record.message}"
        return f"{line} ({', '.join(ids)})" if ids else line
