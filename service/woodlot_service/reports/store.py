"""Stores and finds reports, and the held-out scores that they are computed from."""

from dataclasses import replace
from typing import Any

from sqlalchemy import delete
from sqlalchemy.orm import Session

from woodlot import __version__
from woodlot.base.warnings import WarningItem
from woodlot.evaluation import HeldOutScores, build_report, headline_metrics
from woodlot_service.backend import Backend
from woodlot_service.errors import ServiceError
from woodlot_service.http.load import Size
from woodlot_service.models.store import SCORES_BYTES_PER_BYTE, resolve_alias
from woodlot_service.settings import MEGABYTE
from woodlot_service.storage.blobs import blob_size, read_blob, sweep_blobs, write_blob
from woodlot_service.storage.database import Database, find
from woodlot_service.storage.references import raise_missing_result
from woodlot_service.storage.tables import DatasetRecord, JobRecord, ModelRecord, ReportRecord

_COLUMN_FACTS = ("name", "type", "missing", "distinct")


def stage_report(
    database: Database,
    job: JobRecord,
    dataset: DatasetRecord,
    scores: HeldOutScores,
    warnings: list[WarningItem],
) -> ReportRecord:
    """Write the scores, and return the record that makes them visible once published."""
    content = compute_report(scores) | {"woodlot_version": __version__}
    content["dataset"] = describe_dataset(dataset)
    return ReportRecord(
        id=job.id,
        warnings=warnings,
        metrics=leading_metric(content),
        content=content,
        scores_id=write_blob(database, scores.to_bytes(), job_id=job.id, attempt=job.attempt),
    )


def report_like(original: ReportRecord, scores: HeldOutScores) -> ReportRecord:
    """A report on other scores from the original's job. It has no id or stored scores yet."""
    kept = original.content.keys() & {"dataset", "woodlot_version"}
    content = compute_report(scores) | {name: original.content[name] for name in kept}
    return ReportRecord(metrics=leading_metric(content), content=content)


def describe_dataset(dataset: DatasetRecord) -> dict[str, Any]:
    """What a report keeps of its dataset. It holds no cell, since it outlives the dataset."""
    return {
        "id": dataset.id,
        "name": dataset.name,
        "rows": dataset.rows,
        "columns": [{fact: column[fact] for fact in _COLUMN_FACTS} for column in dataset.columns],
    }


def content_of(report: ReportRecord) -> dict[str, Any]:
    """A stored report as JSON. Release 0.1.0 stored no headline."""
    content = report.content
    headline = headline_metrics(content["task"], content.get("objective"), content["metrics"])
    return {"id": report.id, **content, "headline": headline, "warnings": report.warnings}


def leading_metric(content: dict[str, Any]) -> dict[str, float | None]:
    name = headline_metrics(content["task"], content.get("objective"), content["metrics"])[0]
    return {name: content["metrics"][name]}


def compute_report(scores: HeldOutScores, **options: Any) -> dict[str, Any]:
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
                f"model {report_id} was imported, and its file holds no report; measure it on "
                "a labelled dataset with POST /evaluations",
            )
        return record or raise_missing_result(session, "report", report_id)


def delete_report(database: Database, reference: str) -> None:
    """Delete an evaluation's report. A training's report can only be deleted with its model."""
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
    data = read_blob(backend.database, report.scores_id, "report")
    backend.allow_memory(SCORES_BYTES_PER_BYTE * len(data))
    return read_scores(report, data)


def read_scores(report: ReportRecord, data: bytes) -> HeldOutScores:
    """A report that release 0.1.0 pooled stays pooled, so that its what-ifs agree with it."""
    scores = HeldOutScores.from_bytes(data)
    is_pooled = not report.content.get("within_folds", {}).get("headline")
    return replace(scores, pool_folds=is_pooled, objective=report.content.get("objective"))
