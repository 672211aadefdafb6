"""A refusal as a person in a browser sees it."""

import re
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from woodlot_service.errors import ServiceError
from woodlot_service.web.paths import PREFIX, SIGN_IN
from woodlot_service.web.rendering import page

_REPORT_FILE = re.compile(r"/metrics/[^/]+/report")


def wants_page(request: Request) -> bool:
    path = request.scope["path"]
    if path == "/" or path.startswith(PREFIX):
        # A page's script asks for problems, since it shows a refusal within the page.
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


def _accepts_html(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")
