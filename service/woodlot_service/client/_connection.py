"""The client's HTTP connection, which retries where that is safe, and the errors it raises."""

import time
import uuid
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
from pydantic import ValidationError

from woodlot_service.client._results import Item, Job, Problem
from woodlot_service.utils import is_loopback

_FIRST_PAUSE_SECONDS = 0.2
_MAX_PAUSE_SECONDS = 60
_BUSY_SECONDS = 120
"""The longest total time that one call waits for a server that answers 429."""
_CONNECT_SECONDS = 5
# The server closes idle connections after 5 seconds. Expiring them sooner avoids a race with that.
_LIMITS = httpx.Limits(keepalive_expiry=2)
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout)
_TRANSIENT_STATUSES = (502, 503, 504)


class ClientError(Exception):
    """The base of the client's errors. Its text names the cause and the fix."""


class UsageError(ClientError, ValueError):
    """An argument cannot be used, so nothing was sent."""


class UnreachableError(ClientError):
    """No reply came, or the reply was not from a Woodlot server."""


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


def route(resource: str, id: str, *rest: str) -> str:
    """A resource's URL path. An id with a slash is rejected, because servers decode %2F."""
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
        idempotent: bool = False,
        into: Path | None = None,
        **request: Any,
    ) -> httpx.Response:
        """Send a request, with retries. With `into`, the reply's body is written to that file.

        A GET is always idempotent, and another request is if `idempotent` says so. Any other POST
        gets an Idempotency-Key, which makes it safe to retry too.
        """
        if method == "POST" and not idempotent:
            request["headers"] = request.get("headers", {}) | {"Idempotency-Key": uuid.uuid4().hex}
        idempotent = idempotent or method in ("GET", "POST")
        n_failures, busy_seconds = 0, 0.0
        while True:
            is_last = n_failures >= self._retries
            pause = min(_FIRST_PAUSE_SECONDS * 2**n_failures, _MAX_PAUSE_SECONDS)
            try:
                reply = self._send_once(method, path, into, request)
            except httpx.RequestError as error:
                if is_last or not (idempotent or isinstance(error, _NEVER_SENT)):
                    raise UnreachableError(self._explain(error, method)) from error
                n_failures += 1
            else:
                if reply.is_success:
                    break
                status, retry_after = reply.status_code, reply.headers.get("Retry-After", "")
                if retry_after.isdecimal():
                    pause = max(int(retry_after), _FIRST_PAUSE_SECONDS)
                if status == 429 and retry_after.isdecimal():  # This does not use up a retry.
                    busy_seconds += pause
                    may_retry = self._retries > 0 and busy_seconds <= _BUSY_SECONDS
                else:
                    n_failures += 1
                    is_transient = status == 429 or (idempotent and status in _TRANSIENT_STATUSES)
                    may_retry = is_transient and not is_last
                if not may_retry or pause > _MAX_PAUSE_SECONDS:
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
