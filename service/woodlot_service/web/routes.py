"""Collects the pages' routes, and adds those that every page relies on.

These are signing in, which exchanges an API key for a cookie, the static files, and the rendering
of messages for scripts. `router` is part of the OpenAPI document, and `pages` is not.
"""

import re
import time
from typing import Annotated
from urllib.parse import parse_qsl, unquote

from fastapi import APIRouter, Header, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.staticfiles import StaticFiles

from woodlot_service.errors import ServiceError
from woodlot_service.http.state import CurrentService
from woodlot_service.keys import COOKIE, LIFETIME_SECONDS, cookie_for, find_key
from woodlot_service.web import SIGN_IN, SIGN_OUT, STATIC, lookups, monitor_pages, report_pages
from woodlot_service.web.messages import Controls, column_at_fault, fields_at_fault, message_html
from woodlot_service.web.pages import router as page_routes
from woodlot_service.web.rendering import STATIC_FOLDER, page
from woodlot_service.web.rewording import ID

router = report_pages.api_router
pages = APIRouter()
pages.include_router(page_routes)
pages.include_router(report_pages.router)
pages.include_router(monitor_pages.router)

_MAX_FORM_BYTES = 8192
# Browsers treat //host and /\host as other sites, so those would be open redirects.
_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")
_UNKNOWN_KEY = "That is not one of this service's keys."
_PREDICT_KEY = "That key is for programs, and can only predict. Ask for one that can read."
_FILES = StaticFiles(directory=STATIC_FOLDER, packages=[("fastapi_swagger", "resources")])

_Encoded = Annotated[str, Header(max_length=16_000)]


@pages.get(SIGN_IN)
def ask_for_key(service: CurrentService, request: Request) -> Response:
    if not service.settings.api_keys:
        return _redirect_to_next(request)
    return page(request, "sign_in.html", problem=None)


@pages.post(SIGN_IN)
async def submit_key(service: CurrentService, request: Request) -> Response:
    # Anyone may send this body, so its size is checked before it is read.
    if int(request.headers.get("content-length", _MAX_FORM_BYTES)) >= _MAX_FORM_BYTES:
        raise ServiceError(413, "too_large", "send only the key, with a Content-Length")
    async with request.form(max_files=0) as form:
        key = find_key(str(form.get("key", "")).strip(), service.settings.api_keys)
    if key is None or key.scope == "predict":
        return page(request, "sign_in.html", 403, problem=_PREDICT_KEY if key else _UNKNOWN_KEY)
    reply = _redirect_to_next(request)
    reply.set_cookie(
        COOKIE,
        cookie_for(key, int(time.time()) + LIFETIME_SECONDS),
        max_age=LIFETIME_SECONDS,
        # Origin has the scheme that the browser used, even behind a proxy that ends TLS.
        secure=request.headers.get("origin", request.url.scheme).startswith("https"),
        httponly=True,
        samesite="lax",
    )
    return reply


@pages.post(SIGN_OUT)
def sign_out() -> Response:
    reply = RedirectResponse(SIGN_IN, 303)
    reply.delete_cookie(COOKIE)
    return reply


@pages.get("/ui/message")
def render_message(
    service: CurrentService,
    woodlot_message: _Encoded = "",
    woodlot_labels: _Encoded = "",
    code: str = "",
) -> Response:
    """Render a message that a page's script got from the API, as the templates render theirs.

    The message comes in a header, because it may quote the user's cells and URLs are logged. The
    labels of the page's fields are encoded as a query string.
    """
    message, controls = unquote(woodlot_message), Controls(dict(parse_qsl(woodlot_labels)))
    ids = re.findall(ID, message)
    content = {
        "html": message_html(message, controls, lookups.names_of(service, ids) if ids else {}),
        "fields": fields_at_fault(message, code, controls),
        "column": column_at_fault(message),
    }
    return JSONResponse(content, headers={"Cache-Control": "no-store"})


@pages.get(STATIC + "{name}")
async def get_static_file(request: Request, name: str) -> Response:
    reply = await _FILES.get_response(name, request.scope)
    reply.headers["Cache-Control"] = "no-cache"  # Revalidated by ETag, so upgrades show at once.
    return reply


@pages.get("/docs")
async def show_documentation() -> Response:
    return get_swagger_ui_html(
        openapi_url="/openapi.json",
        title="Woodlot API",
        swagger_js_url=f"{STATIC}swagger-ui-bundle.js",
        swagger_css_url=f"{STATIC}swagger-ui.css",
        swagger_favicon_url=f"{STATIC}icon.svg",
        swagger_ui_parameters={"validatorUrl": None},
    )


def _redirect_to_next(request: Request) -> Response:
    address = request.query_params.get("next", "")
    return RedirectResponse(address if _LOCAL_PATH.fullmatch(address) else "/", 303)
