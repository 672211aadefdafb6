"""Adds and counts database rows directly, for tests that run no server."""

from sqlalchemy import func, select

from woodlot_service.storage.tables import JobRecord, new_id


def add_job(database, **inputs):
    fields = {"kind": "train", "dataset_id": "table", "request": {}, "details": {}, "warnings": []}
    job = JobRecord(id=new_id(), **fields | inputs)
    with database.write() as session:
        session.add(job)
    return job.id


def count(database, table):
    with database.read() as session:
        return session.scalar(select(func.count()).select_from(table))
