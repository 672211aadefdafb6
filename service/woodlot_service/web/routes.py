"""Exchanges an API key for a cookie."""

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
from woodlot_service.web import lookups, report_pages
from woodlot_service.web.messages import Controls, column_at_fault, fields_at_fault, message_html
from woodlot_service.web.pages import router as page_routes
from woodlot_service.web.paths import SIGN_IN, SIGN_OUT, STATIC
from woodlot_service.web.rendering import STATIC_FOLDER, page
from woodlot_service.web.rewording import ID

pages = APIRouter()
pages.include_router(page_routes)
pages.include_router(report_pages.router)

_MOST_FORM_BYTES = 8192
# A browser takes //host and /\host for another site.
_OWN_ADDRESS = re.compile(r"/(?![/\\])[!-~]*")
_UNKNOWN_KEY = "That is not one of this service's keys."
_PREDICT_KEY = "That key is for programs, and can only predict. Ask for one that can read."


@pages.get(SIGN_IN)
def ask_for_key(service: CurrentService, request: Request) -> Response:
    if not service.settings.api_keys:
        return _onward(request)
    return page(request, "sign_in.html", problem=None)


@pages.post(SIGN_IN)
async def submit_key(service: CurrentService, request: Request) -> Response:
    # Anyone may send this body, so its size is settled before it is read.
    if int(request.headers.get("content-length", _MOST_FORM_BYTES)) >= _MOST_FORM_BYTES:
        raise ServiceError(413, "too_large", "send only the key, with a Content-Length")
    async with request.form(max_files=0) as form:
        key = find_key(str(form.get("key", "")).strip(), service.settings.api_keys)
    if key is None or key.scope == "predict":
        return page(request, "sign_in.html", 403, problem=_PREDICT_KEY if key else _UNKNOWN_KEY)
    reply = _onward(request)
    reply.set_cookie(
        COOKIE,
        cookie_for(key, int(time.time()) + LIFETIME_SECONDS),
        max_age=LIFETIME_SECONDS,
        # The browser's own word for it, which holds behind any proxy.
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


def _onward(request: Request) -> Response:
    address = request.query_params.get("next", "")
    return RedirectResponse(address if _OWN_ADDRESS.fullmatch(address) else "/", 303)


# MERGED from woodlot_service.web.script_messages:
# Words the messages that a page's script got from the API, as the templates word theirs.


_Encoded = Annotated[str, Header(max_length=16_000)]


@pages.get("/ui/message")
def word_message(
    service: CurrentService,
    woodlot_message: _Encoded = "",
    woodlot_labels: _Encoded = "",
    code: str = "",
) -> Response:
    """A message may quote the user's cells, so it comes in a header: addresses are logged.

    The labels are those of the fields on the page, written like a query.
    """
    message, controls = unquote(woodlot_message), Controls(dict(parse_qsl(woodlot_labels)))
    ids = re.findall(ID, message)
    content = {
        "html": message_html(message, controls, lookups.names_of(service, ids) if ids else {}),
        "fields": fields_at_fault(message, code, controls),
        "column": column_at_fault(message),
    }
    return JSONResponse(content, headers={"Cache-Control": "no-store"})


# MERGED from woodlot_service.web.assets:
# Styles and scripts, and the API's documentation page, whose files come from a package.


_FILES = StaticFiles(directory=STATIC_FOLDER, packages=[("fastapi_swagger", "resources")])


@pages.get(STATIC + "{name}")
async def get_static_file(request: Request, name: str) -> Response:
    reply = await _FILES.get_response(name, request.scope)
    reply.headers["Cache-Control"] = "no-cache"  # Checked by its tag, so an upgrade shows at once.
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


# MERGED from woodlot_service.web.routes:
# Gathers the routes: `router` is part of the API's description, and `pages` is not.


router = report_pages.files
