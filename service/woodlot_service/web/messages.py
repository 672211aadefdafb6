"""Turns the API's errors and warnings into HTML for the pages.

The API's messages name request fields, routes and settings, which a page's reader never sees. So a
message passes through two steps:

1. `rewording.py` rewrites its text, and marks the fields and links in it.
2. This module shows each field under its form label, linked to its control. It drops advice about
   a field for which the reader has no control.
"""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from markupsafe import Markup, escape

from woodlot_service import vocabulary
from woodlot_service.web.formats import sentence
from woodlot_service.web.rewording import ID, QUOTED, reworded

_PARTS = re.compile(
    rf"(?P<quoted>{QUOTED})"
    r"|`(?P<field>[\w.]+)`"
    r"|\[(?P<text>[\w ]+)\]\((?P<address>/ui/[\w/]+)\)"
    rf"|\b(?P<kind>[Jj]ob|[Mm]odel) (?P<id>{ID})\b"
    r"|(?P<clause>; |\. (?=[A-Z]))"
    r"|(?P<alternative>,? or |, so )"
)
_CELL = re.compile(rf"column ({QUOTED}): |(?:monotone|orders): column ({QUOTED})")


@dataclass(frozen=True)
class Controls:
    """The fields that the reader of a message can set."""

    labels: Mapping[str, str] = field(default_factory=dict)
    """Each field's label by its path in a request, such as `validation.folds`."""
    address: str = ""
    """The URL of the page that has the fields. Empty if that is the current page."""

    def find(self, name: str) -> str | None:
        """The full path of a field. A message may give only its start or its end."""
        paths = [name, f"{name}.method", f"{name}.name"]
        paths += [path for path in self.labels if path.endswith(f".{name}")]
        return next((path for path in paths if path in self.labels), None)


def message_html(
    message: str, controls: Controls | None = None, names: Mapping[str, str] | None = None
) -> Markup:
    """Render a message. `names` maps the job and model ids in it to their names."""
    controls = controls or Controls()
    text = sentence(_without_useless_advice(reworded(message), controls))
    html, end = Markup(), 0
    place = " (on the table's page)" if controls.address else ""
    for part in _PARTS.finditer(text):
        html, end = html + text[end : part.start()], part.end()
        if part["field"] and (path := controls.find(part["field"])):
            html += _link(f"{controls.address}#field:{path}", f"“{controls.labels[path]}”") + place
            place = ""
        elif part["field"]:
            html += f"“{vocabulary.field_label(part['field'])}”"
        elif part["address"]:
            html += _link(part["address"], part["text"])
        elif part["id"]:
            kind, name = part["kind"].lower(), (names or {}).get(part["id"])
            title = f"{part['kind']} “{name}”" if name else part["kind"]
            html += _link(f"/ui/{kind}s/{part['id']}", title)
        else:
            html += part[0]
    return html + escape(text[end:])


def fields_at_fault(message: str, code: str, controls: Controls) -> list[str]:
    """The fields that may have caused an error, likeliest first. A page marks the first enabled.

    The order is: fields in the first clause, which states the cause; then the part of the request
    that the error code names, as in `invalid_validation`; then the other fields in the advice.
    """
    cause: list[str] = []
    advice: list[str] = []
    named = cause
    for part in _PARTS.finditer(reworded(message)):
        if part["clause"]:
            named = advice
        elif part["field"] and (path := controls.find(part["field"])):
            named.append(path)
    subject = code.removeprefix("invalid_")
    within_subject = [path for path in advice if path.startswith(f"{subject}.")]
    paths = [*cause, *within_subject, controls.find(subject), *advice]
    return [path for path in dict.fromkeys(paths) if path]


def column_at_fault(message: str) -> str | None:
    """The column that an error about a cell, a direction or an order names, if any."""
    found = _CELL.match(message)
    try:
        return str(ast.literal_eval(found[1] or found[2])) if found else None
    except (SyntaxError, ValueError):
        return None


def _without_useless_advice(text: str, controls: Controls) -> str:
    """Drop advice about fields that the reader cannot set. The first clause always stays."""
    kept, start, advice_start, is_cutting = "", 0, None, False
    for part in _PARTS.finditer(text):
        if is_cutting and part["clause"]:
            start, is_cutting = part.start(), False
        if part["clause"] or (part["alternative"] and advice_start is not None):
            advice_start = part.start()
        elif part["field"] and advice_start and not (is_cutting or controls.find(part["field"])):
            kept, is_cutting = kept + text[start:advice_start], True
    return kept if is_cutting else kept + text[start:]


def _link(address: str, text: str) -> Markup:
    return Markup('<a href="{}">{}</a>').format(address, text)
