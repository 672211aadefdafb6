"""The database queries behind the pages.

A page shows related resources, such as a model's dataset, which may have been deleted. So most of
these queries leave out what is missing instead of raising an error.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import defer

from woodlot.schema import json_rows
from woodlot_service.backend import Backend
from woodlot_service.datasets.routes import dataset_page
from woodlot_service.datasets.schemas import Dataset
from woodlot_service.datasets.store import size_of_reading, stored_table
from woodlot_service.http.load import Size
from woodlot_service.http.paging import Page, newest_first
from woodlot_service.models.schemas import ModelDetail, ModelSummary
from woodlot_service.models.store import find_model, get_model, request_as_sent
from woodlot_service.monitors.schemas import Monitor
from woodlot_service.storage.database import find
from woodlot_service.storage.tables import (
    AliasRecord,
    DatasetRecord,
    JobRecord,
    ModelRecord,
    MonitorRecord,
    ReportRecord,
    json_field,
)
from woodlot_service.web.formats import model_title, table_title

_MAX_CHOICES = 100


def dataset_if_any(backend: Backend, dataset_id: str | None) -> Dataset | None:
    with backend.database.read() as session:
        record = find(session, DatasetRecord, dataset_id or "")
    return Dataset.model_validate(record) if record else None


def model_if_any(backend: Backend, model_id: str | None) -> ModelDetail | None:
    with backend.database.read() as session:
        record = find(session, ModelRecord, model_id or "")
    return ModelDetail.in_full(record) if record else None


def sent_request(backend: Backend, model_id: str) -> dict[str, Any]:
    with backend.database.read() as session:
        return request_as_sent(session, find_model(session, model_id)) or {}


def models_by_id(backend: Backend, ids: Collection[str]) -> dict[str, ModelSummary]:
    """The models among `ids` that still exist."""
    query = select(ModelRecord).where(ModelRecord.id.in_(ids))
    with backend.database.read() as session:
        records = session.scalars(query.options(defer(ModelRecord.description)))
        return {record.id: ModelSummary.of(record) for record in records}


def jobs_that_made(backend: Backend, dataset_ids: Collection[str]) -> dict[str, JobRecord]:
    """The job that produced each of these datasets, by dataset id."""
    made = json_field(JobRecord.details, "result_dataset_id")
    with backend.database.read() as session:
        jobs = session.scalars(select(JobRecord).where(made.in_(dataset_ids)))
        return {job.details["result_dataset_id"]: job for job in jobs}


def names_of(backend: Backend, ids: Collection[str]) -> dict[str, str]:
    """The names of these jobs and models, by id. Unnamed ones are left out."""
    with backend.database.read() as session:
        return {
            id: name
            for kind in (JobRecord, ModelRecord)
            for id, name in session.execute(select(kind.id, kind.name).where(kind.id.in_(ids)))
            if name
        }


def sheets_of(backend: Backend, dataset_ids: Collection[str | None]) -> dict[str, str]:
    """The sheet's name for each dataset that was read from a workbook, by dataset id."""
    query = select(DatasetRecord.id, DatasetRecord.reading).where(DatasetRecord.id.in_(dataset_ids))
    with backend.database.read() as session:
        readings = session.execute(query).all()
    return {id: reading["sheet"] for id, reading in readings if reading and reading.get("sheet")}


def uploaded_tables(backend: Backend) -> list[tuple[str, str]]:
    """The (id, title) pairs of the newest uploads, for a dropdown."""
    query = (
        select(DatasetRecord)
        .options(defer(DatasetRecord.columns), defer(DatasetRecord.warnings))
        .where(DatasetRecord.reading.is_not(None))
        .order_by(DatasetRecord.serial.desc())
        .limit(_MAX_CHOICES)
    )
    with backend.database.read() as session:
        return [(record.id, table_title(record)) for record in session.scalars(query)]


def rivals_of(backend: Backend, model: ModelSummary) -> list[tuple[str, str]]:
    """The (id, title) pairs of the newest other models of the same target, for a dropdown."""
    query = (
        select(ModelRecord)
        .options(defer(ModelRecord.description))
        .where(ModelRecord.id != model.id)
        .where(json_field(ModelRecord.summary, "target") == model.target)
        .where(json_field(ModelRecord.summary, "task") == model.task)
        .order_by(ModelRecord.serial.desc())
        .limit(_MAX_CHOICES)
    )
    with backend.database.read() as session:
        rivals = map(ModelSummary.of, session.scalars(query))
        return [(rival.id, model_title(rival)) for rival in rivals]


def size_of_preview(backend: Backend, dataset_id: str | None) -> Size:
    """The request size of a page that previews a dataset. It depends on the number of columns."""
    with backend.database.read() as session:
        dataset = find(session, DatasetRecord, dataset_id or "")
    return size_of_reading(dataset, 0) if dataset else Size.SMALL


def rows_of(backend: Backend, dataset: Dataset, start: int, count: int) -> list[dict[str, Any]]:
    with stored_table(backend, dataset.id) as table:
        return json_rows(table.rows(range(start, min(start + count, dataset.rows))))


def metrics_of(backend: Backend, ids: Sequence[str]) -> dict[str, dict[str, float | None]]:
    """The metric values of each of these jobs that has a report, by id."""
    query = select(ReportRecord.id, ReportRecord.metrics).where(ReportRecord.id.in_(ids))
    with backend.database.read() as session:
        return dict(session.execute(query).all())


def aliases_by_model(backend: Backend) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    with backend.database.read() as session:
        for name, model_id in session.execute(select(AliasRecord.id, AliasRecord.model_id)):
            names.setdefault(model_id, []).append(name)
    return names


def rollback_steps(backend: Backend, model_id: str) -> dict[str, int]:
    """For each alias that can be rolled back to this model, the number of rollbacks needed."""
    query = select(AliasRecord.id, AliasRecord.previous_model_ids).order_by(AliasRecord.id)
    with backend.database.read() as session:
        stacks = session.execute(query).all()
    return {name: ids[::-1].index(model_id) + 1 for name, ids in stacks if model_id in ids}


def served_models(backend: Backend) -> dict[str, ModelSummary]:
    """The model that each alias points at, by alias name."""
    names = aliases_by_model(backend)
    models = models_by_id(backend, names)
    return {name: model for id, model in models.items() for name in names[id]}


class ModelList(NamedTuple):
    page: Page[ModelSummary]
    metrics: dict[str, dict[str, float | None]]
    aliases: dict[str, list[str]]
    sheets: dict[str, str]


def listed_models(
    backend: Backend, *conditions: ColumnElement[bool], limit: int, cursor: str | None = None
) -> ModelList:
    records, next_cursor = newest_first(
        backend.database, ModelRecord, *conditions, limit=limit, cursor=cursor
    )
    return ModelList(
        Page(items=list(map(ModelSummary.of, records)), next_cursor=next_cursor),
        metrics_of(backend, [record.id for record in records]),
        aliases_by_model(backend),
        sheets_of(backend, {record.dataset_id for record in records}),
    )


class JobList(NamedTuple):
    records: Sequence[JobRecord]
    next_cursor: str | None
    metrics: dict[str, dict[str, float | None]]
    models: dict[str, ModelSummary]
    """The models that the jobs used or produced, by id."""
    sheets: dict[str, str]


def listed_jobs(
    backend: Backend, *conditions: ColumnElement[bool], limit: int, cursor: str | None = None
) -> JobList:
    records, next_cursor = newest_first(
        backend.database, JobRecord, *conditions, limit=limit, cursor=cursor
    )
    return JobList(
        records,
        next_cursor,
        metrics_of(backend, [record.id for record in records]),
        models_by_id(backend, {record.model_id or record.id for record in records}),
        sheets_of(backend, {record.dataset_id for record in records}),
    )


class DatasetList(NamedTuple):
    page: Page[Dataset]
    makers: dict[str, JobRecord]


def listed_datasets(backend: Backend, *, limit: int, cursor: str | None = None) -> DatasetList:
    page = dataset_page(backend, limit, cursor)
    made = [dataset.id for dataset in page.items if dataset.reading is None]
    return DatasetList(page, jobs_that_made(backend, made))


def monitored_names(backend: Backend, model_id: str) -> list[str]:
    """Those of a model's aliases, and then its id, that a monitor follows."""
    names = [*aliases_by_model(backend).get(model_id, []), model_id]
    with backend.database.read() as session:
        followed = set(session.scalars(select(MonitorRecord.model_id).distinct()))
    return [name for name in names if name in followed]


class MonitorList(NamedTuple):
    page: Page[Monitor]
    models: dict[str, ModelSummary]
    """The models that the monitors follow, by id or by alias."""


def listed_monitors(
    backend: Backend, *conditions: ColumnElement[bool], limit: int, cursor: str | None = None
) -> MonitorList:
    records, next_cursor = newest_first(
        backend.database, MonitorRecord, *conditions, limit=limit, cursor=cursor
    )
    return MonitorList(
        Page(items=list(map(Monitor.of, records)), next_cursor=next_cursor),
        served_models(backend) | models_by_id(backend, {record.model_id for record in records}),
    )


def about_model(backend: Backend, reference: str) -> dict[str, Any]:
    """The template values for the header that all of a model's pages share."""
    model = ModelDetail.in_full(get_model(backend.database, reference))
    return {
        "model": model,
        "dataset": dataset_if_any(backend, model.dataset_id),
        "aliases": aliases_by_model(backend),
    }
