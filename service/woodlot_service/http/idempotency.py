"""Makes it safe to send a POST again: the same request with the same key takes effect once.

The key is stored in the transaction that makes the change, so both are there or neither is.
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
        description="Sending the same request with the same key changes nothing more, and "
        "returns what the first one made.",
    ),
]


class _File(Protocol):
    def digest(self) -> str: ...


@dataclass(frozen=True)
class IdempotentRequest:
    text: str
    request_digest: str
    """Tells a retry from another request with the same key."""

    @classmethod
    async def of(
        cls, text: str | None, action: str, fields: dict[str, Any], file: _File | None = None
    ) -> "IdempotentRequest | None":
        if text is None:
            return None
        file_digest = await run_in_threadpool(file.digest) if file else None
        request = json.dumps([action, fields, file_digest], sort_keys=True)
        return cls(text, hashlib.sha256(request.encode()).hexdigest())


async def run_once(
    database: Database,
    key: IdempotentRequest | None,
    table: type[ResourceT],
    act: Callable[[], Awaitable[ResourceT]],
) -> ResourceT:
    """Act unless this key has been used. `act` must call `remember` in its transaction."""
    if key is None:
        return await act()
    if earlier := await run_in_threadpool(_find_earlier, database, key, table):
        return earlier
    try:
        return await act()
    except (IntegrityError, ServiceError):
        # A simultaneous request with the same key may have won, and caused this failure.
        if earlier := await run_in_threadpool(_find_earlier, database, key, table):
            return earlier
        raise


def record_key(session: Session, key: IdempotentRequest | None, result: ResourceT) -> ResourceT:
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
