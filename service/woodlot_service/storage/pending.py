"""Tracks dataset folders that are being written or deleted, so that a crash leaves no orphans.

Such a folder has no dataset row, so it has a pending row from before its first byte is written
until after its last is deleted. A pending folder is kept while its writer renews a lease, or while
the job attempt that wrote it is running. Workers sweep up the others.

The storage is never listed to find orphans, so a service that is given the wrong database deletes
nothing.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import delete, exists, select, update
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from woodlot_service.errors import ServiceError
from woodlot_service.storage.database import Database, DatabaseClock, find
from woodlot_service.storage.files import FileStorage
from woodlot_service.storage.tables import (
    DatasetRecord,
    JobRecord,
    PendingDatasetRecord,
    is_running,
)

log = logging.getLogger(__name__)

DATASETS = "datasets"

_LEASE_MULTIPLE = 4
"""The lease is long because a late sweep only costs space, while an early one fails an upload."""
_IS_LEASED = PendingDatasetRecord.lease_expires.is_not(None)
_IS_HELD_BY_JOB = exists().where(
    is_running(PendingDatasetRecord.job_id, PendingDatasetRecord.attempt)
)


def dataset_folder(dataset_id: str) -> str:
    return f"{DATASETS}/{dataset_id}"


@contextmanager
def pending_dataset(
    database: Database, storage: FileStorage, dataset_id: str, lease_seconds: float
) -> Iterator[None]:
    """Hold a lease on a new folder while the block writes it. Delete it if the block fails."""
    lease_end = DatabaseClock() + _LEASE_MULTIPLE * lease_seconds
    done = threading.Event()

    def renew() -> None:
        while not done.wait(lease_seconds):
            with suppress(SQLAlchemyError), database.write() as session:
                _update_leased(session, dataset_id, lease_expires=lease_end)

    with database.write() as session:
        session.add(PendingDatasetRecord(dataset_id=dataset_id, lease_expires=lease_end))
    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    except BaseException:
        discard_pending(database, storage, dataset_id)
        raise
    finally:
        done.set()


def publish_pending(session: Session, dataset_id: str) -> None:
    """Drop the pending row in the transaction that adds the dataset. Raises if it was swept."""
    if not _update_leased(session, dataset_id, lease_expires=None):
        raise ServiceError(
            503,
            "storage_unavailable",
            "the service stalled while storing the table, so nothing was kept; send it again",
        )
    _delete_row(session, dataset_id)


def assign_pending_to_job(database: Database, dataset_id: str, job: JobRecord) -> None:
    """Replace a finished folder's lease by the job's attempt, which may then publish it."""
    with database.write() as session:
        if not _update_leased(
            session, dataset_id, lease_expires=None, job_id=job.id, attempt=job.attempt
        ):
            raise TimeoutError("the job stalled past its lease while storing its table")


def mark_for_deletion(session: Session, dataset_id: str) -> None:
    """Record, in the transaction that deletes a dataset, that its files are still to be deleted."""
    _delete_row(session, dataset_id)
    session.add(PendingDatasetRecord(dataset_id=dataset_id))


def discard_pending(database: Database, storage: FileStorage, dataset_id: str) -> None:
    """Delete a pending row, and its files unless they were published. A sweep retries failures."""
    try:
        with database.read() as session:
            published = find(session, DatasetRecord, dataset_id) is not None
        if not published:
            storage.delete(dataset_folder(dataset_id))
        with database.write() as session:
            # If the dataset was deleted just now, its pending row must stay.
            if not published or find(session, DatasetRecord, dataset_id, lock=True):
                _delete_row(session, dataset_id)
    except (OSError, SQLAlchemyError) as error:
        log.warning("The folder of dataset %s waits for the next sweep: %s", dataset_id, error)


def sweep_pending(database: Database, storage: FileStorage) -> None:
    """Discard the pending folders that neither a lease nor a running attempt protects."""
    has_expired = PendingDatasetRecord.lease_expires < DatabaseClock()
    with database.read() as session:
        any_expired = session.scalar(select(exists().where(has_expired)))
    if any_expired:
        with database.write() as session:  # Clearing the lease stops a late writer from publishing.
            session.execute(
                update(PendingDatasetRecord).where(has_expired).values(lease_expires=None)
            )
    with database.read() as session:
        abandoned = session.scalars(
            select(PendingDatasetRecord.dataset_id).where(~_IS_LEASED, ~_IS_HELD_BY_JOB)
        ).all()
    for dataset_id in abandoned:
        discard_pending(database, storage, dataset_id)


def _update_leased(session: Session, dataset_id: str, **values: Any) -> bool:
    """Update the pending row if it is still leased, and return whether it was."""
    fenced = update(PendingDatasetRecord).where(
        PendingDatasetRecord.dataset_id == dataset_id, _IS_LEASED
    )
    return session.connection().execute(fenced.values(values)).rowcount == 1


def _delete_row(session: Session, dataset_id: str) -> None:
    session.execute(
        delete(PendingDatasetRecord).where(PendingDatasetRecord.dataset_id == dataset_id)
    )
