"""Authentication, authorisation and cross-site protection, for every route.

The decision uses only the request line and the headers, so a rejected body is never read. Access is
denied by default: a route that is not listed here needs a key, and a `predict` key is not enough.

A page on another site can reach a private port in two ways. A direct request is detected by the
browser's Origin and Sec-Fetch headers, and DNS rebinding by the Host header.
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
from woodlot_service.web import SIGN_IN, SIGN_OUT, STATIC

_Headers = dict[str, str]

_PROBES = frozenset(["/health", "/ready", "/v2/health/live", "/v2/health/ready"])
"""These skip the host check, because an orchestrator calls them by the container's IP address."""
_OPEN_PATHS = _PROBES | {"/docs", "/openapi.json"}
_READ_METHODS = ("GET", "HEAD")
_PREDICT_ROUTES = re.compile(
    r"POST /predict|GET /models/[^/]+|POST /models/[^/]+/invocations|(GET|POST) /v2(/.*)?"
)
_SCOPE_LIMITS = {"read": "only GET", "predict": "only predict and read a model's input schema"}
_PORT = re.compile(r":\d+$")


class AccessGuard:
    """Middleware that rejects a request, or stores its key's scope as `request.auth`."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._keys = settings.api_keys
        self._hosts = settings.answered_hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        error = None if scope["type"] == "lifespan" else self._check(scope)
        app = error_response(scope, error) if error else self._app
        await app(scope, receive, send)

    def _check(self, scope: Scope) -> ServiceError | None:
        method, path = scope["method"], scope["path"]
        # The first of a repeated header wins, as in Starlette's `Headers`, which is slower.
        headers = {
            name.decode("latin-1"): value.decode("latin-1")
            for name, value in reversed(scope["headers"])
        }
        hosts = ("*",) if path in _PROBES else self._hosts
        if error := _check_site(method, headers, hosts):
            return error
        if _is_open(method, path):
            return None
        granted = self._key_scope(headers) if self._keys else "all"
        if granted is None:
            detail = "send one of the service's API keys in the header 'Authorization: Bearer KEY'"
            return ServiceError(401, "unauthorized", detail, headers={"WWW-Authenticate": "Bearer"})
        if not _permits(granted, method, path):
            detail = f"a key with the scope {granted!r} may {_SCOPE_LIMITS[granted]}"
            return ServiceError(403, "forbidden", detail)
        scope["auth"] = granted
        return None

    def _key_scope(self, headers: _Headers) -> KeyScope | None:
        """The scope of the bearer key or the sign-in cookie, or None if neither is valid."""
        scheme, _, presented = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            key = find_key(presented.strip(), self._keys)
        else:
            cookies = cookie_parser(headers.get("cookie", ""))
            key = key_of_cookie(cookies.get(COOKIE, ""), self._keys)
        return key.scope if key else None


def describe_access(document: dict[str, Any]) -> None:
    """Add the bearer scheme to the OpenAPI document, which gives /docs its Authorize button."""
    description = (
        "One of WOODLOT_API_KEYS, without its scope. Not needed if the service has no keys."
    )
    scheme = {"type": "http", "scheme": "bearer", "description": description}
    document["components"]["securitySchemes"] = {"key": scheme}
    document["security"] = [{"key": []}]
    for path in _OPEN_PATHS.intersection(document["paths"]):
        document["paths"][path]["get"]["security"] = []


def _is_open(method: str, path: str) -> bool:
    if path in (SIGN_IN, SIGN_OUT):
        return True
    return method in _READ_METHODS and (path in _OPEN_PATHS or path.startswith(STATIC))


def _permits(granted: KeyScope, method: str, path: str) -> bool:
    if granted == "predict":
        return _PREDICT_ROUTES.fullmatch(f"{method} {path}") is not None
    return granted == "all" or method in _READ_METHODS


def _check_site(method: str, headers: _Headers, allowed: tuple[str, ...]) -> ServiceError | None:
    """The error for a host that is not allowed or a cross-origin request, or else None."""
    hosts = [headers.get("host", "")]
    # The first forwarded host is the one that the browser asked for.
    if forwarded := headers.get("x-forwarded-host"):
        hosts.append(forwarded.partition(",")[0].strip())
    for host in hosts:
        if (name := _disallowed_name(host, allowed)) is not None:
            detail = f"the host {name!r} is not in WOODLOT_ALLOWED_HOSTS; add it there"
            return ServiceError(400, "host_not_allowed", detail)
    if _is_cross_origin(headers, hosts[-1]) and not _follows_link(method, headers):
        detail = "a page from another origin sent this; a proxy must pass on the Host header"
        return ServiceError(403, "cross_origin", detail)
    return None


@lru_cache(16)
def _disallowed_name(host: str, allowed: tuple[str, ...]) -> str | None:
    """The host name without its port if no pattern allows it, or else None."""
    name = _PORT.sub("", host).strip("[]").lower()
    return None if any(fnmatchcase(name, pattern) for pattern in allowed) else name


def _is_cross_origin(headers: _Headers, host: str) -> bool:
    # Browsers send this header only to HTTPS and loopback addresses.
    if fetch_site := headers.get("sec-fetch-site"):
        return fetch_site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != host


def _follows_link(method: str, headers: _Headers) -> bool:
    return method == "GET" and headers.get("sec-fetch-dest") == "document"
