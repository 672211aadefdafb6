"""Exchanges an API key for a cookie."""

import re
import time

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from woodlot_service.errors import ServiceError
from woodlot_service.http.state import CurrentService
from woodlot_service.keys import COOKIE, LIFETIME_SECONDS, cookie_for, find_key
from woodlot_service.web.paths import SIGN_IN, SIGN_OUT
from woodlot_service.web.rendering import page

router = APIRouter()

_MOST_FORM_BYTES = 8192
# A browser takes //host and /\host for another site.
_OWN_ADDRESS = re.compile(r"/(?![/\\])[!-~]*")
_UNKNOWN_KEY = "That is not one of this service's keys."
_PREDICT_KEY = "That key is for programs, and can only predict. Ask for one that can read."


@router.get(SIGN_IN)
def ask_for_key(service: CurrentService, request: Request) -> Response:
    if not service.settings.api_keys:
        return _onward(request)
    return page(request, "sign_in.html", problem=None)


@router.post(SIGN_IN)
async def sign_in(service: CurrentService, request: Request) -> Response:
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


@router.post(SIGN_OUT)
def sign_out() -> Response:
    reply = RedirectResponse(SIGN_IN, 303)
    reply.delete_cookie(COOKIE)
    return reply


def _onward(request: Request) -> Response:
    address = request.query_params.get("next", "")
    return RedirectResponse(address if _OWN_ADDRESS.fullmatch(address) else "/", 303)
