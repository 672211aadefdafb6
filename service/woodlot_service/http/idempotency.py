"""Makes a POST safe to retry: the same request with the same Idempotency-Key takes effect once.

The key is stored in the transaction that makes the change, so either both commit or neither does.
"""

import hashlib
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

from fastapi import Header
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool

from woodlot_service.errors import ServiceError
from woodlot_service.storage.database import Database, ResourceT, find
from woodlot_service.storage.tables import IdempotencyKeyRecord

IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=255,
        description="Makes retries safe. Repeating a request with the same key has no further "
        "effect, and returns the first request's result.",
    ),
]


class _File(Protocol):
    def digest(self) -> str: ...


@dataclass(frozen=True)
class IdempotentRequest:
    """An Idempotency-Key, and a digest of the request that carried it."""

    text: str
    request_digest: str
    """Distinguishes a retry from a different request that reuses the key."""

    @classmethod
    async def of(
        cls, text: str | None, action: str, fields: dict[str, Any], file: _File | None = None
    ) -> "IdempotentRequest | None":
        """Returns None if the request has no key."""
        if text is None:
            return None
        file_digest = await run_in_threadpool(file.digest) if file else None
        request = json.dumps([action, fields, file_digest], sort_keys=True)
        return cls(text, hashlib.sha256(request.encode()).hexdigest())


async def run_once(
    database: Database,
    key: IdempotentRequest | None,
    table: type[ResourceT],
    action: Callable[[], Awaitable[ResourceT]],
) -> ResourceT:
    """Run the action, or return its earlier result if this request has been made before.

    The action must call `record_key` in its transaction.
    """
    if key is None:
        return await action()
    if earlier := await run_in_threadpool(_find_earlier, database, key, table):
        return earlier
    try:
        return await action()
    except (IntegrityError, ServiceError):
        # A concurrent request with the same key may have committed first, and caused this error.
        if earlier := await run_in_threadpool(_find_earlier, database, key, table):
            return earlier
        raise


def record_key(session: Session, key: IdempotentRequest | None, result: ResourceT) -> ResourceT:
    """Store the key, if there is one, with the id of the result. Returns the result."""
    if key is not None:
        session.add(
            IdempotencyKeyRecord(
                key=key.text, request_digest=key.request_digest, result_id=result.id
            )
        )
    return result


def _find_earlier(
    database: Database, key: IdempotentRequest, table: type[ResourceT]
) -> ResourceT | None:
    """The result of an earlier use of the key, if any. Raises if this request is not a retry."""
    with database.read() as session:
        used = session.get(IdempotencyKeyRecord, key.text)
        if used is None:
            return None
        is_retry = used.request_digest == key.request_digest
        if is_retry and (result := find(session, table, used.result_id)):
            return result
    why = "and that has since been deleted" if is_retry else "by a different request"
    message = f"this Idempotency-Key was used for {used.result_id}, {why}; use a new key"
    raise ServiceError(422, "idempotency_key_reused", message)
