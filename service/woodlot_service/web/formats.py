"""Values as people read them. Each function is a filter in the templates."""

import json
import re
from collections.abc import Callable
from datetime import datetime
from typing import Any

from markupsafe import Markup

from woodlot_service.vocabulary import FIELD_LABELS, METRICS

_UNDEFINED = "\N{EN DASH}"
_FIELD_NAME = re.compile(r"`([a-z_.]+)`")


def number(value: float | None) -> str:
    """Whole from a thousand up, and four significant digits below that."""
    if value is None:
        return _UNDEFINED
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def percent(share: float | None) -> str:
    return _UNDEFINED if share is None else f"{share:.1%}"


def figure(value: float | None, metric: str) -> str:
    """A report's figure, in the way of its kind."""
    kind = METRICS[metric].kind
    if value is None or kind == "amount":
        return number(value)
    return percent(value) if kind == "share" else f"{value:z.3f}"


def cell(value: Any) -> str:
    """A label or a table's cell, with every digit that it has."""
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False).removesuffix(".0")


def counted(count: float, noun: str) -> str:
    return f"{number(count)} {noun}{'' if count == 1 else 's'}"


def moment(time: datetime) -> Markup:
    """In UTC, until a script turns it into the reader's time."""
    return Markup('<time datetime="{}">{}</time>').format(
        time.isoformat(timespec="seconds"), f"{time.day} {time:%b %Y, %H:%M} UTC"
    )


def sentence(message: str) -> str:
    """One of the API's messages, with the forms' labels for its fields.

    static/messages.js does the same for the replies that go straight to a script.
    """
    text = _FIELD_NAME.sub(lambda name: f"“{FIELD_LABELS.get(name[1], name[1])}”", message)
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?")) else ".")


FILTERS: dict[str, Callable[..., str]] = {
    each.__name__: each for each in (number, percent, figure, cell, counted, moment, sentence)
}
