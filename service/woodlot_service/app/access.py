"""Decides from a request's head alone whether it is answered, so no refused body is ever read.

A route that is not listed here needs a key, and a `predict` key is not enough.
"""

import re
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from starlette.requests import cookie_parser
from starlette.types import ASGIApp, Receive, Scope, Send

from woodlot_service.app.errors import error_response
from woodlot_service.errors import ServiceError
from woodlot_service.keys import COOKIE, KeyScope, find_key, key_of_cookie
from woodlot_service.settings import Settings
from woodlot_service.web.paths import SIGN_IN, SIGN_OUT, STATIC

Headers = dict[str, str]

_PROBES = frozenset(["/health", "/ready", "/v2/health/live", "/v2/health/ready"])
"""An orchestrator asks these by the container's address, which no list of hosts can foresee."""
_OPEN_PATHS = _PROBES | {"/docs", "/openapi.json"}
_READING = ("GET", "HEAD")
_PREDICTING = re.compile(
    r"POST /predict|GET /models/[^/]+|POST /models/[^/]+/invocations|(GET|POST) /v2(/.*)?"
)
_SCOPE_LIMITS = {"read": "only GET", "predict": "only predict and read a model's input schema"}
_PORT = re.compile(r":\d+$")


class AccessGuard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._keys = settings.api_keys
        self._hosts = settings.answered_hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else self._refusal(scope)
        app = error_response(scope, refusal) if refusal else self._app
        await app(scope, receive, send)

    def _refusal(self, scope: Scope) -> ServiceError | None:
        method, path = scope["method"], scope["path"]
        # The first of a repeated header counts, as in the framework's slower `Headers`.
        headers = {
            name.decode("latin-1"): value.decode("latin-1")
            for name, value in reversed(scope["headers"])
        }
        hosts = ("*",) if path in _PROBES else self._hosts
        if refusal := refuse_other_sites(method, headers, hosts):
            return refusal
        if _is_open(method, path):
            return None
        granted = self._granted(headers) if self._keys else "all"
        if granted is None:
            detail = "send one of the service's API keys in the header 'Authorization: Bearer KEY'"
            return ServiceError(401, "unauthorized", detail, headers={"WWW-Authenticate": "Bearer"})
        if not _permits(granted, method, path):
            detail = f"a key with the scope {granted!r} may {_SCOPE_LIMITS[granted]}"
            return ServiceError(403, "forbidden", detail)
        scope["auth"] = granted
        return None

    def _granted(self, headers: Headers) -> KeyScope | None:
        scheme, _, presented = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            key = find_key(presented.strip(), self._keys)
        else:
            key = key_of_cookie(
                cookie_parser(headers.get("cookie", "")).get(COOKIE, ""), self._keys
            )
        return key.scope if key else None


def describe_access(description: dict[str, Any]) -> None:
    """Declare the bearer scheme, which gives the documentation page its Authorize button."""
    about = "One of WOODLOT_API_KEYS, without its scope. Not needed if the service has no keys."
    scheme = {"type": "http", "scheme": "bearer", "description": about}
    description["components"]["securitySchemes"] = {"key": scheme}
    description["security"] = [{"key": []}]
    for path in _OPEN_PATHS.intersection(description["paths"]):
        description["paths"][path]["get"]["security"] = []


def _is_open(method: str, path: str) -> bool:
    if path in (SIGN_IN, SIGN_OUT):
        return True
    return method in _READING and (path in _OPEN_PATHS or path.startswith(STATIC))


def _permits(granted: KeyScope, method: str, path: str) -> bool:
    if granted == "predict":
        return _PREDICTING.fullmatch(f"{method} {path}") is not None
    return granted == "all" or method in _READING


def refuse_other_sites(
    method: str, headers: Headers, allowed: tuple[str, ...]
) -> ServiceError | None:
    hosts = [headers.get("host", "")]
    if forwarded := headers.get("x-forwarded-host"):  # What the browser asked of the first proxy.
        hosts.append(forwarded.partition(",")[0].strip())
    for host in hosts:
        if (name := _refused_name(host, allowed)) is not None:
            detail = f"the host {name!r} is not in WOODLOT_ALLOWED_HOSTS; add it there"
            return ServiceError(400, "host_not_allowed", detail)
    if _is_cross_origin(headers, hosts[-1]) and not _follows_link(method, headers):
        detail = "a page from another origin sent this; a proxy must pass on the Host header"
        return ServiceError(403, "cross_origin", detail)
    return None


@lru_cache(16)
def _refused_name(host: str, allowed: tuple[str, ...]) -> str | None:
    name = _PORT.sub("", host).strip("[]").lower()
    return None if any(fnmatchcase(name, pattern) for pattern in allowed) else name


def _is_cross_origin(headers: Headers, host: str) -> bool:
    # The browser's own verdict, which it gives only to HTTPS and loopback addresses.
    if verdict := headers.get("sec-fetch-site"):
        return verdict not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != host


def _follows_link(method: str, headers: Headers) -> bool:
    return method == "GET" and headers.get("sec-fetch-dest") == "document"
