"""What a page shows beside its subject, and which may since have been deleted."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import defer

from woodlot.schema import json_rows
from woodlot_service.backend import Backend
from woodlot_service.database.engine import find
from woodlot_service.database.tables import (
    AliasRecord,
    DatasetRecord,
    JobRecord,
    ModelRecord,
    ReportRecord,
)
from woodlot_service.datasets.schemas import Dataset
from woodlot_service.datasets.store import stored_table
from woodlot_service.http.paging import Page, newest_first
from woodlot_service.registry.schemas import ModelDetail, ModelSummary

_MOST_CHOICES = 100


def dataset_if_any(backend: Backend, dataset_id: str | None) -> Dataset | None:
    with backend.database.read() as session:
        record = find(session, DatasetRecord, dataset_id or "")
    return Dataset.model_validate(record) if record else None


def model_if_any(backend: Backend, model_id: str | None) -> ModelDetail | None:
    with backend.database.read() as session:
        record = find(session, ModelRecord, model_id or "")
    return ModelDetail.in_full(record) if record else None


def models_by_id(backend: Backend, ids: Collection[str]) -> dict[str, ModelSummary]:
    """Those that still exist."""
    query = select(ModelRecord).where(ModelRecord.id.in_(ids))
    with backend.database.read() as session:
        records = session.scalars(query.options(defer(ModelRecord.description)))
        return {record.id: ModelSummary.of(record) for record in records}


def jobs_that_made(backend: Backend, dataset_ids: Collection[str]) -> dict[str, JobRecord]:
    """By the id of the table that each made."""
    made = JobRecord.details["result_dataset_id"].as_string()
    with backend.database.read() as session:
        jobs = session.scalars(select(JobRecord).where(made.in_(dataset_ids)))
        return {job.details["result_dataset_id"]: job for job in jobs}


def uploaded_tables(backend: Backend) -> list[tuple[str, str]]:
    """The newest ones' ids and names, to choose from."""
    query = (
        select(DatasetRecord.id, DatasetRecord.name, DatasetRecord.rows)
        .where(DatasetRecord.reading.is_not(None))
        .order_by(DatasetRecord.serial.desc())
        .limit(_MOST_CHOICES)
    )
    with backend.database.read() as session:
        found = session.execute(query)
        return [(id, f"{name or 'Untitled'} ({rows:,} rows)") for id, name, rows in found]


def rows_of(backend: Backend, dataset: Dataset, start: int, count: int) -> list[dict[str, Any]]:
    with stored_table(backend, dataset.id) as table:
        return json_rows(table.rows(range(start, min(start + count, dataset.rows))))


def metrics_of(backend: Backend, ids: Sequence[str]) -> dict[str, dict[str, float | None]]:
    """The main figures of those that have a report."""
    query = select(ReportRecord.id, ReportRecord.metrics).where(ReportRecord.id.in_(ids))
    with backend.database.read() as session:
        return dict(session.execute(query).all())


def aliases_by_model(backend: Backend) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    with backend.database.read() as session:
        for name, model_id in session.execute(select(AliasRecord.id, AliasRecord.model_id)):
            names.setdefault(model_id, []).append(name)
    return names


def listed_models(
    backend: Backend, *conditions: ColumnElement[bool], limit: int, cursor: str | None = None
) -> dict[str, Any]:
    """What a table of models shows."""
    records, next_cursor = newest_first(
        backend.database, ModelRecord, *conditions, limit=limit, cursor=cursor
    )
    return {
        "models": Page(items=list(map(ModelSummary.of, records)), next_cursor=next_cursor),
        "metrics": metrics_of(backend, [record.id for record in records]),
        "aliases": aliases_by_model(backend),
    }
