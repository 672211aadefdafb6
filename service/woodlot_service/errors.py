"""The service's exceptions. Unusable input raises the core's `InputError` instead."""

from collections.abc import Mapping, Sequence


class ServiceError(Exception):
    """A request that cannot be served, with the HTTP status and error code of its response.

    `causes` lists the message's causes separately, for a page to show. `redacted` replaces a
    message that may quote training data, for callers whose key may not see that data.
    """

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        headers: Mapping[str, str] | None = None,
        causes: Sequence[str] | None = None,
        redacted: str | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.headers = headers
        self.causes = causes
        self.redacted = redacted

    def __reduce__(self) -> tuple[object, ...]:
        return ServiceError, (self.status, self.code, self.message), vars(self)


class NotFoundError(ServiceError):
    def __init__(self, resource: str, id: str) -> None:
        super().__init__(404, f"{resource}_not_found", f"there is no {resource} {id!r}")


class StartupError(Exception):
    """A command cannot run with the current settings. The message says how to fix them."""
