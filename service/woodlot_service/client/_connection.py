"""What the client raises."""

import time
import uuid
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
from pydantic import ValidationError

from woodlot_service.client._results import Item, Job, Problem
from woodlot_service.utils import is_loopback


class ClientError(Exception):
    """The base of the client's errors. Its text names the cause and the fix."""


class UsageError(ClientError, ValueError):
    """An argument cannot be used, so nothing was sent."""


class UnreachableError(ClientError):
    """No reply came, or none from Woodlot."""


class RefusedError(ClientError):
    """The server answered with an error. The text is the server's own."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(status, code, message)
        self.status = status
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class JobError(ClientError):
    """An awaited job failed or was cancelled."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.job = job
        self.code = job.error.code if job.error else job.status

    def __str__(self) -> str:
        outcome = (
            f"failed: {self.job.error.message}" if self.job.error else f"was {self.job.status}"
        )
        return f"job {self.job.id} {outcome}"


# MERGED from woodlot_service.client._connection:
# Sends a request, sends it again where that can do no harm, and turns failures into errors.


_FIRST_PAUSE_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 60
_BUSY_SECONDS = 120
"""The most that one call waits in all for a server that answers 429."""
_CONNECT_SECONDS = 5
# Well under the server's 5, so that no request is sent on a connection that it is closing.
_LIMITS = httpx.Limits(keepalive_expiry=2)
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout)
_TRANSIENT_STATUSES = (502, 503, 504)


def route(resource: str, id: str, *rest: str) -> str:
    """The path of one thing. Servers read %2F as a slash, so no quoting could carry that."""
    if id in ("", ".", "..") or "/" in id:
        raise UsageError(f"{id!r} is not an id or an alias")
    return "/".join(["", resource, quote(id, safe="", errors="replace"), *rest])


class Connection:
    def __init__(self, url: str, api_key: str, timeout: float, retries: int) -> None:
        address = _read_address(url)
        if not (api_key.isascii() and api_key.isprintable()):
            raise UsageError("an API key is printable ASCII; check WOODLOT_API_KEY")
        self.has_answered = False
        self._shown = str(address.copy_with(userinfo=b"")).rstrip("/")
        self._is_local = is_loopback(address.host)
        self._retries = retries
        self._http = httpx.Client(
            base_url=address,
            headers={"Authorization": f"Bearer {api_key}"} if api_key else None,
            timeout=httpx.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS)),
            limits=_LIMITS,
            # Given a transport, httpx ignores the proxy variables.
            transport=httpx.HTTPTransport(limits=_LIMITS) if self._is_local else None,
        )

    def close(self) -> None:
        self._http.close()

    def ask(self, result: type[Item], method: str, path: str, **request: Any) -> Item:
        return self.read(result, self.send(method, path, **request))

    def read(self, result: type[Item], reply: httpx.Response) -> Item:
        try:
            return result.model_validate_json(reply.content)
        except ValidationError as error:
            raise UnreachableError(
                f"{self._shown} answered {reply.status_code} {reply.reason_phrase}, but not as "
                "Woodlot does; check the address, and any proxy in front of the server"
            ) from error

    def send(
        self,
        method: str,
        path: str,
        *,
        repeatable: bool = False,
        into: Path | None = None,
        **request: Any,
    ) -> httpx.Response:
        """`repeatable` says that a second arrival changes nothing, as with any GET.

        Any other POST gets an Idempotency-Key, by which the server recognises a second arrival.
        """
        if method == "POST" and not repeatable:
            request["headers"] = request.get("headers", {}) | {"Idempotency-Key": uuid.uuid4().hex}
        repeatable = repeatable or method in ("GET", "POST")
        n_failures, busy_seconds = 0, 0.0
        while True:
            is_last = n_failures >= self._retries
            pause = min(_FIRST_PAUSE_SECONDS * 2**n_failures, _LONGEST_PAUSE_SECONDS)
            try:
                reply = self._send_once(method, path, into, request)
            except httpx.RequestError as error:
                if is_last or not (repeatable or isinstance(error, _NEVER_SENT)):
                    raise UnreachableError(self._explain(error, method)) from error
                n_failures += 1
            else:
                if reply.is_success:
                    break
                status, asked = reply.status_code, reply.headers.get("Retry-After", "")
                if asked.isdecimal():
                    pause = max(int(asked), _FIRST_PAUSE_SECONDS)
                if status == 429 and asked.isdecimal():  # A busy server has not failed.
                    busy_seconds += pause
                    may_retry = self._retries > 0 and busy_seconds <= _BUSY_SECONDS
                else:
                    n_failures += 1
                    is_transient = status == 429 or (repeatable and status in _TRANSIENT_STATUSES)
                    may_retry = is_transient and not is_last
                if not may_retry or pause > _LONGEST_PAUSE_SECONDS:
                    problem = self.read(Problem, reply)
                    raise RefusedError(status, problem.code, problem.detail)
            time.sleep(pause)
        self.has_answered = True
        return reply

    def _send_once(
        self, method: str, path: str, into: Path | None, request: dict[str, Any]
    ) -> httpx.Response:
        # httpx rewinds a form's file each time that it sends it.
        with self._http.stream(method, path, **request) as reply:
            if into is not None and reply.is_success:
                with into.open("wb") as file:
                    file.writelines(reply.iter_bytes())
            else:
                reply.read()
        return reply

    def _explain(self, error: httpx.RequestError, method: str) -> str:
        cause = str(error).rstrip(".") or type(error).__name__
        if not isinstance(error, _NEVER_SENT):
            doubt = "" if method == "GET" else "; the request may have been carried out"
            return f"no whole reply came from {self._shown} ({cause}){doubt}"
        start = "start one with `woodlot serve` or `make run`, or " if self._is_local else ""
        return (
            f"no server answers at {self._shown} ({cause}); {start}set WOODLOT_URL to its address"
        )


def _read_address(url: str) -> httpx.URL:
    refusal = UsageError("give the server's address as http://HOST:PORT; check WOODLOT_URL")
    try:
        address = httpx.URL(url if "://" in url else f"http://{url}")
    except httpx.InvalidURL as error:
        raise refusal from error
    if address.scheme not in ("http", "https") or not address.host or (address.port or 0) > 65535:
        raise refusal
    return address
