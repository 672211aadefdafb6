"""Renders templates into responses, including the error page.

Every response has a Content Security Policy that forbids loading anything from another host.
"""

import base64
import functools
import hashlib
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from markupsafe import Markup

from woodlot.evaluation import METRICS, headline_metrics
from woodlot_service import vocabulary
from woodlot_service.errors import ServiceError
from woodlot_service.job_kinds import JOB_KINDS
from woodlot_service.keys import KeyScope, may_read
from woodlot_service.web import PREFIX, SIGN_IN, fold_summary, formats
from woodlot_service.web.forms import table_page_labels
from woodlot_service.web.messages import Controls, message_html

if TYPE_CHECKING:
    from jinja2 import Environment

    from woodlot_service.datasets.schemas import Dataset

STATIC_FOLDER = Path(__file__).with_name("static")

_INLINED_STYLE_SHEETS = ("base.css", "content.css", "report.css")
_REPORT_FILE = re.compile(r"/metrics/[^/]+/report")
_POLICY = "default-src 'none'; base-uri 'none'; frame-ancestors 'none'"
_SAME_ORIGIN = (
    "script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'"
)


class Visit(NamedTuple):
    """The parts of a request that a page needs. Unlike a `Request`, this can be pickled."""

    path: str
    granted: KeyScope | None
    has_keys: bool

    @classmethod
    def of(cls, request: Request) -> "Visit":
        keys = request.app.state.service.settings.api_keys
        return cls(request.scope["path"], request.scope.get("auth"), bool(keys))


def page(request: Request | Visit, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    path, granted, has_keys = request if isinstance(request, Visit) else Visit.of(request)
    html = _render(
        template,
        path=path,
        may_read=may_read(granted),
        may_write=granted == "all",
        controls=_controls(path, values.get("dataset") if granted == "all" else None),
        has_keys=has_keys,
        **values,
    )
    return HTMLResponse(html, status, security_headers(_SAME_ORIGIN))


def self_contained(template: str, **values: Any) -> HTMLResponse:
    """Render a page with inline styles and no scripts, so that it works as a saved file."""
    styles = "".join((STATIC_FOLDER / name).read_text("utf-8") for name in _INLINED_STYLE_SHEETS)
    digest = base64.b64encode(hashlib.sha256(styles.encode()).digest()).decode()
    html = _render(template, styles=Markup(styles), controls=Controls(), **values)
    return HTMLResponse(html, headers=security_headers(f"style-src 'sha256-{digest}'"))


def wants_page(request: Request) -> bool:
    """Whether an error should be sent as an HTML page instead of JSON."""
    path = request.scope["path"]
    if path == "/" or path.startswith(PREFIX):
        # The pages' scripts ask for JSON errors, which they show beside the form.
        return "application/problem+json" not in request.headers.get("accept", "")
    # Some HTTP libraries ask for HTML by default. Only a browser that navigates adds this header.
    navigates = "upgrade-insecure-requests" in request.headers
    return _accepts_html(request) and (navigates or bool(_REPORT_FILE.fullmatch(path)))


def error_page(request: Request, error: ServiceError) -> Response:
    if error.status == 401 and _accepts_html(request):
        asked = request.scope["raw_path"] + b"?" + request.scope["query_string"]
        return RedirectResponse(f"{SIGN_IN}?{urlencode({'next': asked.rstrip(b'?')})}", 303)
    reply = page(request, "error.html", error.status, error=error)
    reply.headers.update(error.headers or {})
    return reply


def security_headers(allowed: str) -> dict[str, str]:
    return {
        "Content-Security-Policy": f"{_POLICY}; {allowed}",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }


def _controls(path: str, dataset: "Dataset | None") -> Controls:
    """The fields that a page's messages can link to, which are on the dataset's page."""
    if dataset is None:
        return Controls()
    address = f"/ui/datasets/{dataset.id}"
    labels = table_page_labels(has_source=dataset.reading is not None)
    return Controls(labels, "" if path == address else address)


def _render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@functools.cache
def _environment() -> "Environment":
    import jinja2  # Imported late, because a service that only predicts never needs it.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("woodlot_service.web"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= formats.FILTERS | {"message": message_html}
    environment.globals.update(
        vocabulary=vocabulary,
        METRICS=METRICS,
        headline_metrics=headline_metrics,
        main_metrics=_main_metrics,
        JOB_KINDS=JOB_KINDS,
        folds=fold_summary,
    )
    return environment


def _main_metrics(*reports: Any) -> list[str]:
    """The reports' leading metrics, the rest of their headlines, and then the other main ones."""
    names = [name for report in reports for name in report.headline[:1]]
    names += [name for report in reports for name in report.headline]
    names += [name for name, metric in METRICS.items() if metric.prominence == "main"]
    # F-beta is left out, because models may differ in their beta.
    return [name for name in dict.fromkeys(names) if name != "f_beta"]


def _accepts_html(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")
