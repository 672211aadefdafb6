"""Stores and finds reports, and the held-out scores that they are computed from."""

from dataclasses import replace
from typing import Any

from sqlalchemy import delete
from sqlalchemy.orm import Session

from woodlot.base.warnings import (
    WarningItem,
)
from woodlot.evaluation import HeldOutScores, build_report
from woodlot_service.backend import Backend
from woodlot_service.errors import ServiceError
from woodlot_service.http.load import Size
from woodlot_service.jobs.store import refuse_missing_result
from woodlot_service.models.store import resolve_alias
from woodlot_service.settings import MEGABYTE
from woodlot_service.storage.blobs import blob_size, read_blob, sweep_blobs, write_blob
from woodlot_service.storage.database import Database, find
from woodlot_service.storage.tables import JobRecord, ModelRecord, ReportRecord

_LOADED_BYTES_PER_BYTE = 30
"""Scores are stored compressed, and a report sorts copies of them."""


def stage_report(
    database: Database, job: JobRecord, scores: HeldOutScores, warnings: list[WarningItem]
) -> ReportRecord:
    """Write the scores, and return the record that makes them visible once published."""
    figures = compute_figures(scores)
    return ReportRecord(
        id=job.id,
        warnings=warnings,
        metrics=figures["metrics"],
        figures=figures,
        scores_id=write_blob(database, scores.to_bytes(), job_id=job.id, attempt=job.attempt),
    )


def compute_figures(scores: HeldOutScores, **options: Any) -> dict[str, Any]:
    report = build_report(scores, **options)
    return report.model_dump(mode="json", by_alias=True, exclude_unset=True)


def get_report(database: Database, reference: str) -> ReportRecord:
    with database.read() as session:
        report_id = resolve_alias(session, reference)
        record = find(session, ReportRecord, report_id)
        if record is None and find(session, ModelRecord, report_id) is not None:
            raise ServiceError(
                404,
                "report_not_found",
                f"model {report_id} was imported, and an archive holds no report; measure it on "
                "a labelled dataset with POST /evaluations",
            )
        return record or refuse_missing_result(session, "report", report_id)


def delete_report(database: Database, reference: str) -> None:
    """Only an evaluation's: a model is never left without the report of its training."""
    report_id = get_report(database, reference).id

    def delete_row(session: Session) -> None:
        if find(session, ModelRecord, report_id) is not None:
            message = f"this report goes with its model; use DELETE /models/{report_id}"
            raise ServiceError(409, "report_in_use", message)
        session.execute(delete(ReportRecord).where(ReportRecord.id == report_id))

    database.write_on_full_disk(delete_row)
    sweep_blobs(database)


def size_of_scores(database: Database, report: ReportRecord) -> Size:
    n_bytes = blob_size(database, report.scores_id, "report")
    return Size.of(n_bytes, small=MEGABYTE / 8, medium=4 * MEGABYTE)


def load_scores(backend: Backend, report: ReportRecord) -> HeldOutScores:
    """A report that release 0.1.0 pooled stays pooled, so that its what-ifs agree with it."""
    data = read_blob(backend.database, report.scores_id, "report")
    backend.allow_memory(_LOADED_BYTES_PER_BYTE * len(data))
    scores = HeldOutScores.from_bytes(data)
    return replace(scores, pool_folds=not report.figures.get("within_folds", {}).get("headline"))
