"""Folders in storage that no dataset's row names: those being written, and those being deleted.

A process can be killed at any moment, so each such folder has a draft row from before its first
byte until after its last. A draft is safe while its writer renews a lease, or while the attempt
that wrote it is running. Workers sweep up the others. Storage is never searched for strays, so a
service that is given the wrong database deletes nothing.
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

_LEASES_PER_DRAFT = 4
"""Sweeping too late only costs room, while sweeping too early fails an upload."""
_IS_LEASED = PendingDatasetRecord.lease_expires.is_not(None)
_IS_IN_HAND = exists().where(is_running(PendingDatasetRecord.job_id, PendingDatasetRecord.attempt))


def dataset_folder(dataset_id: str) -> str:
    return f"{DATASETS}/{dataset_id}"


@contextmanager
def pending_dataset(
    database: Database, storage: FileStorage, dataset_id: str, lease_seconds: float
) -> Iterator[None]:
    """Keep a new folder safe while the block writes it. It goes if the block fails."""
    lease_end = DatabaseClock() + _LEASES_PER_DRAFT * lease_seconds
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
    """End a draft in the transaction that adds its dataset, unless a sweep has taken it."""
    if not _update_leased(session, dataset_id, lease_expires=None):
        raise ServiceError(
            503,
            "storage_unavailable",
            "the service stalled while storing the table, so nothing was kept; send it again",
        )
    _forget(session, dataset_id)


def assign_pending_to_job(database: Database, dataset_id: str, job: JobRecord) -> None:
    """Leave a whole folder to the attempt that will publish it, or not."""
    with database.write() as session:
        if not _update_leased(
            session, dataset_id, lease_expires=None, job_id=job.id, attempt=job.attempt
        ):
            raise TimeoutError("the job stalled past its lease while storing its table")


def mark_for_deletion(session: Session, dataset_id: str) -> None:
    """Note, in the transaction that deletes a dataset, that its files have yet to go."""
    _forget(session, dataset_id)
    session.add(PendingDatasetRecord(dataset_id=dataset_id))


def discard_pending(database: Database, storage: FileStorage, dataset_id: str) -> None:
    """Forget a draft, and delete its files unless published. If that fails, a sweep will."""
    try:
        with database.read() as session:
            published = find(session, DatasetRecord, dataset_id) is not None
        if not published:
            storage.delete(dataset_folder(dataset_id))
        with database.write() as session:
            # A dataset that was deleted just now needs its draft again.
            if not published or find(session, DatasetRecord, dataset_id, lock=True):
                _forget(session, dataset_id)
    except (OSError, SQLAlchemyError) as error:
        log.warning("The folder of dataset %s waits for the next sweep: %s", dataset_id, error)


def sweep_pending(database: Database, storage: FileStorage) -> None:
    has_lapsed = PendingDatasetRecord.lease_expires < DatabaseClock()
    with database.read() as session:
        any_lapsed = session.scalar(select(exists().where(has_lapsed)))
    if any_lapsed:
        with database.write() as session:  # From here on, a late writer cannot publish.
            session.execute(
                update(PendingDatasetRecord).where(has_lapsed).values(lease_expires=None)
            )
    with database.read() as session:
        ended = session.scalars(
            select(PendingDatasetRecord.dataset_id).where(~_IS_LEASED, ~_IS_IN_HAND)
        ).all()
    for dataset_id in ended:
        discard_pending(database, storage, dataset_id)


def _update_leased(session: Session, dataset_id: str, **values: Any) -> bool:
    fenced = update(PendingDatasetRecord).where(
        PendingDatasetRecord.dataset_id == dataset_id, _IS_LEASED
    )
    return session.connection().execute(fenced.values(values)).rowcount == 1


def _forget(session: Session, dataset_id: str) -> None:
    session.execute(
        delete(PendingDatasetRecord).where(PendingDatasetRecord.dataset_id == dataset_id)
    )
