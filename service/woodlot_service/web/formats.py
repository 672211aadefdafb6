"""Formats values for display. Each public function is a Jinja filter."""

import json
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Protocol

from markupsafe import Markup

from woodlot.evaluation import METRICS
from woodlot_service.vocabulary import title

if TYPE_CHECKING:
    from woodlot_service.datasets.schemas import Dataset
    from woodlot_service.models.schemas import ModelSummary
    from woodlot_service.monitors.schemas import Monitor
    from woodlot_service.storage.tables import DatasetRecord

_UNDEFINED = "\N{EN DASH}"
_SECONDS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}


class _Named(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def name(self) -> str | None: ...


def number(value: float | None) -> str:
    """An integer from 1,000 up, and four significant digits below that."""
    if value is None:
        return _UNDEFINED
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def percent(fraction: float | None) -> str:
    return _UNDEFINED if fraction is None else f"{fraction:z.1%}"


def as_metric(value: float | None, name: str) -> str:
    """A value of the named metric, in that metric's format."""
    format = METRICS[name].format
    if value is None or format == "number":
        return number(value)
    return percent(value) if format == "percent" else f"{value:z.3f}"


def cell(value: Any) -> str:
    """A class label or a table's cell, without rounding."""
    if value is None or isinstance(value, str):
        return value or ""
    return as_json(value).removesuffix(".0")


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def counted(count: float, noun: str) -> str:
    return f"{number(count)} {noun}{'' if count == 1 else 's'}"


def duration(seconds: int) -> str:
    """In the largest unit that divides it."""
    unit = next(unit for unit, length in _SECONDS.items() if seconds % length == 0)
    return counted(seconds // _SECONDS[unit], unit)


def listed(names: Sequence[str], limit: int = 50) -> str:
    rest = len(names) - limit
    quoted = ", ".join(f"“{name}”" for name in names[:limit])
    return quoted + (f" and {number(rest)} more" if rest > 0 else "")


def timestamp(time: datetime) -> Markup:
    """A `<time>` element in UTC, which times.js converts to the reader's time zone."""
    return Markup('<time datetime="{}">{}</time>').format(
        time.isoformat(timespec="seconds"), _in_utc(time)
    )


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?")) else ".")


def learner(algorithm: str | None, resampler: str | None) -> str:
    return title(algorithm or "estimator") + (f" with {title(resampler)}" if resampler else "")


def short_id(id: str) -> str:
    """The start of an id, to distinguish resources that have the same name."""
    return f"#{id[:6]}"


def display_name(resource: _Named) -> str:
    return resource.name or f"Untitled {short_id(resource.id)}"


def monitor_name(monitor: "Monitor", model: "ModelSummary | None") -> str:
    """A monitor without a name of its own is called after what it follows."""
    followed = display_name(model) if model and model.id == monitor.model_id else monitor.model_id
    return monitor.name or f"Monitor of {followed}"


def table_title(table: "Dataset | DatasetRecord") -> str:
    """A table's name and distinguishing details, as plain text for a dialog or a dropdown."""
    details = f"{counted(table.rows, 'row')}, {_in_utc(table.created_at)}, {short_id(table.id)}"
    if sheet := dict(table.reading or {}).get("sheet"):
        details = f"sheet “{sheet}”, {details}"
    return f"“{table.name or 'Untitled'}” ({details})"


def model_title(model: "ModelSummary") -> str:
    """A model's name and distinguishing details, as plain text."""
    details = f"{learner(model.algorithm, model.resampler)}, {_in_utc(model.created_at)}"
    return f"“{display_name(model)}” (predicts {model.target}, {details})"


def _in_utc(time: datetime) -> str:
    return f"{time.day} {time:%b %Y, %H:%M:%S} UTC"


FILTERS: dict[str, Callable[..., str]] = {
    each.__name__: each
    for each in (
        *(number, percent, as_metric, as_json, cell, counted, listed, timestamp, sentence),
        *(learner, short_id, display_name, monitor_name, table_title, model_title),
    )
}
