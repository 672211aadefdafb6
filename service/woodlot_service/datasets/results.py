"""Tables that jobs make."""

from collections.abc import Callable, Iterable
from typing import Any

from woodlot.base.warnings import (
    WarningItem,
    unique_warnings,
)
from woodlot.schema import profile_chunks
from woodlot_service.backend import Backend
from woodlot_service.datasets.store import stored_table
from woodlot_service.jobs.queue import Success
from woodlot_service.storage.pending import assign_pending_to_job, pending_dataset
from woodlot_service.storage.tables import DatasetRecord, JobRecord, new_id


def stage_result(backend: Backend, job: JobRecord, write: Callable[[str], None]) -> DatasetRecord:
    """Have `write` fill a new dataset, and return the record that will publish it."""
    record = DatasetRecord(id=new_id(), name=job.name)
    with pending_dataset(
        backend.database, backend.storage, record.id, backend.settings.lease_seconds
    ):
        write(record.id)
        with stored_table(backend, record.id) as table:
            record.rows, record.warnings = table.n_rows, unique_warnings(table.header.warnings)
            profiles = profile_chunks(table.header, table.chunks())
            record.columns = [profile.model_dump(mode="json") for profile in profiles]
        assign_pending_to_job(backend.database, record.id, job)
    return record


def succeed_with(
    job: JobRecord, dataset: DatasetRecord, warnings: Iterable[WarningItem], **details: Any
) -> Success:
    details["result_dataset_id"] = dataset.id
    return Success([dataset], unique_warnings([*job.warnings, *warnings]), details)
