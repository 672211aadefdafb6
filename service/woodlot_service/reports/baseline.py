"""Finds the report and the table that stand for a model's training.

An imported model was not trained here, so one of its evaluations takes that place.
"""

from collections.abc import Iterable
from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from woodlot.schema import RawTable
from woodlot_service.backend import Backend
from woodlot_service.datasets.store import find_source
from woodlot_service.storage.database import Database, find
from woodlot_service.storage.tables import JobRecord, ModelRecord, ReportRecord

_KEPT = "baseline_id"
"""The key in a model's `description` of the evaluation that its monitors compare with."""


def latest_report(session: Session, model: ModelRecord) -> ReportRecord | None:
    """The model's own report, or else that of its latest evaluation."""
    evaluations = (
        select(ReportRecord)
        .join(JobRecord, JobRecord.id == ReportRecord.id)
        .where(JobRecord.kind == "evaluate", JobRecord.model_id == model.id)
        .order_by(JobRecord.serial.desc())
    )
    return find(session, ReportRecord, model.id) or session.scalar(evaluations.limit(1))


def baseline_report(database: Database, model_id: str) -> ReportRecord | None:
    """What `latest_report` gave when a monitor first asked, for as long as that report exists.

    Otherwise an evaluation on drifted rows would become the standard, and silence the alerts.
    """
    with database.read() as session:
        if (model := find(session, ModelRecord, model_id)) is None:
            return None
        if kept := find(session, ReportRecord, model.description.get(_KEPT, model_id)):
            return kept
        report = latest_report(session, model)
    if report is not None:
        with suppress(SQLAlchemyError), database.write() as session:  # The disk may be full.
            if model := find(session, ModelRecord, model_id, lock=True):
                model.description = model.description | {_KEPT: report.id}
    return report


def dataset_id_of(model: ModelRecord, report: ReportRecord | None) -> str | None:
    """The model's training dataset, or else the report's. It may have been deleted."""
    if model.dataset_id is not None or report is None:
        return model.dataset_id
    id: str | None = report.content.get("dataset", {}).get("id")
    return id


def file_of(backend: Backend, model: ModelRecord, dataset_id: str) -> Iterable[RawTable] | None:
    """The dataset's file, which an imported model reads by its own rules, as in its evaluation."""
    source = None if model.dataset_id else find_source(backend, dataset_id)
    return source.read() if source else None
