"""Tables that jobs make."""

from collections.abc import Iterable
from typing import Any

from woodlot.errors import Notice
from woodlot.memory import release_unused_memory
from woodlot.schema import Table, profile_columns
from woodlot_service.backend import Backend
from woodlot_service.database.tables import DatasetRecord, JobRecord, new_id
from woodlot_service.datasets.drafts import drafting, entrust_draft
from woodlot_service.datasets.store import stored_table, write_table
from woodlot_service.jobs.queue import Success
from woodlot_service.notices import as_warnings


def stage_result(backend: Backend, job: JobRecord, parts: Iterable[Table]) -> DatasetRecord:
    """Write a job's table, and return the record that makes it visible once published."""
    record = DatasetRecord(id=new_id(), name=job.name)
    with drafting(backend.database, backend.storage, record.id, backend.settings.lease_seconds):
        write_table(backend, record.id, parts)
        with stored_table(backend, record.id) as table:
            record.rows, record.warnings = table.n_rows, as_warnings(table.head.notices)
            record.columns = []
            for column in table.head.columns:  # One in memory at a time.
                if len(table.groups) > 1:  # Releasing takes longer than a short column does.
                    release_unused_memory()
                (profile,) = profile_columns(table.read([column.name]))
                record.columns.append(profile.model_dump(mode="json"))
        entrust_draft(backend.database, record.id, job)
    return record


def succeed_with(
    job: JobRecord, dataset: DatasetRecord, notices: Iterable[Notice], **details: Any
) -> Success:
    details["result_dataset_id"] = dataset.id
    return Success([dataset], as_warnings(notices, after=job.warnings), details)
