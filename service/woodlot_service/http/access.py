"""Keeps web pages from elsewhere away from a service that asks for no key.

A page can reach a loopback port directly, which its Origin gives away, or by pointing its own
domain at this machine, which the Host header gives away.
"""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from fastapi import Response
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from woodlot_service.http.problems import problem_reply

_PORT = re.compile(r":\d+$")


class AccessGuard:
    def __init__(self, app: ASGIApp, allowed_hosts: Sequence[str]) -> None:
        self._app = app
        self._allowed_hosts = allowed_hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host = _PORT.sub("", headers.get("host", "")).strip("[]").lower()
        if not any(fnmatchcase(host, pattern) for pattern in self._allowed_hosts):
            detail = f"the host {host!r} is not in WOODLOT_ALLOWED_HOSTS; add it there"
            return problem_reply(400, "host_not_allowed", detail)
        if scope["method"] not in ("GET", "HEAD") and _is_cross_origin(headers):
            return problem_reply(403, "cross_origin", "a page from another origin sent this")
        return None


def _is_cross_origin(headers: Headers) -> bool:
    if "sec-fetch-site" in headers:  # The browser's own verdict also holds behind a proxy.
        return headers["sec-fetch-site"] not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
