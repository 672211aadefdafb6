"""Folders that a job has written and not yet published.

A job can be killed at any moment, so it notes each folder in the database before writing to it,
and workers sweep up after the attempts that did not succeed.
"""

import logging

from sqlalchemy import delete, exists, select

from woodlot_service.database.engine import Database
from woodlot_service.database.tables import DatasetRecord, DraftRecord, JobRecord, JobStatus
from woodlot_service.storage import Storage

log = logging.getLogger(__name__)


def dataset_folder(dataset_id: str) -> str:
    return f"datasets/{dataset_id}"


def note_draft(database: Database, job: JobRecord, dataset_id: str) -> None:
    with database.write() as session:
        session.merge(DraftRecord(dataset_id=dataset_id, job_id=job.id, attempt=job.attempt))


def sweep_drafts(database: Database, storage: Storage) -> None:
    """Forget the drafts of attempts that have ended, and delete those that were not published."""
    is_published = exists().where(DatasetRecord.id == DraftRecord.dataset_id)
    is_in_hand = exists().where(
        JobRecord.id == DraftRecord.job_id,
        JobRecord.attempt == DraftRecord.attempt,
        JobRecord.status == JobStatus.RUNNING,
    )
    with database.read() as session:
        ended = session.execute(
            select(DraftRecord.dataset_id, is_published).where(~is_in_hand)
        ).all()
    for dataset_id, published in ended:
        try:
            if not published:
                storage.delete(dataset_folder(dataset_id))
        except OSError as error:
            log.warning("Draft dataset %s stays until the next sweep: %s", dataset_id, error)
            continue
        with database.write() as session:
            session.execute(delete(DraftRecord).where(DraftRecord.dataset_id == dataset_id))
