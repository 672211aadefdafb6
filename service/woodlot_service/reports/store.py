"""Stores and finds reports, and the held-out scores that they are computed from.

Release 0.1.0 pooled folds of groups or periods, which mistook the folds' differences for skill.
`correct_reports` recomputes such reports at start-up. Each is checked once: afterwards its
`within_folds` has the key `headline`, true or false. It also gives that release's quantile models
their objective.
"""

import logging
from dataclasses import replace
from typing import Any

from sqlalchemy import delete, select, update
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

log = logging.getLogger(__name__)

_POOLING_WARNING = "folds_differ"
_MIN_INFLATION = 0.02
_RELEASED_ALPHA = 0.9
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
        metrics=_leading_metric(content),
        content=content,
        scores_id=write_blob(database, scores.to_bytes(), job_id=job.id, attempt=job.attempt),
    )


def report_like(original: ReportRecord, scores: HeldOutScores) -> ReportRecord:
    """A report on other scores from the original's job. It has no id or stored scores yet."""
    kept = original.content.keys() & {"dataset", "woodlot_version"}
    content = compute_report(scores) | {name: original.content[name] for name in kept}
    return ReportRecord(metrics=_leading_metric(content), content=content)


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


def _leading_metric(content: dict[str, Any]) -> dict[str, float | None]:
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
    return _read_scores(report, data)


def _read_scores(report: ReportRecord, data: bytes) -> HeldOutScores:
    """A report that release 0.1.0 pooled stays pooled, so that its what-ifs agree with it."""
    scores = HeldOutScores.from_bytes(data)
    is_pooled = not report.content.get("within_folds", {}).get("headline")
    return replace(scores, pool_folds=is_pooled, objective=report.content.get("objective"))


def correct_reports(database: Database) -> None:
    """Recompute outdated reports. Several processes may do so at once, and a restart retries."""
    query = select(JobRecord.id, JobRecord.request).join(
        ReportRecord, ReportRecord.id == JobRecord.id
    )
    with database.read() as session:
        requests = session.execute(query).all()
    for id, request in requests:
        try:
            if _asked_for_folds(request):
                _correct(database, id)
            if (params := request.get("params") or {}).get("loss") == "quantile":
                _judge_by_pinball(database, id, params)
        except Exception:
            log.exception("Report %s could not be brought up to date", id)


def _judge_by_pinball(database: Database, id: str, params: dict[str, Any]) -> None:
    """Add a quantile's metrics to the report of a `gradient_boosting` of release 0.1.0."""
    with database.read() as session:
        report = find(session, ReportRecord, id)
    # After a comparison, the winner's loss need not be the one that the request began with.
    if report is None or report.content.keys() & {"objective", "leaderboard"}:
        return
    level = float(params.get("alpha", _RELEASED_ALPHA))
    objective = {"name": "quantile", "params": {"level": level}, "reason": "It was asked for."}
    scores = _read_scores(report, read_blob(database, report.scores_id, "report"))
    content = report.content | compute_report(replace(scores, objective=objective))
    content.pop("by_decile", None)
    changes = {"content": content, "metrics": _leading_metric(content)}
    with database.write() as session:
        session.execute(update(ReportRecord).where(ReportRecord.id == id).values(changes))


def _asked_for_folds(request: dict[str, Any]) -> bool:
    """Release 0.1.0 made folds of groups or periods only on request."""
    validation = request.get("validation") or {}
    return validation.get("method") in ("group", "time")


def _correct(database: Database, id: str) -> None:
    with database.read() as session:
        report = find(session, ReportRecord, id)
    if report is None or len(report.content["per_fold"]) < 2:
        return
    stored = report.content
    if "headline" in stored.get("within_folds", {}):
        return
    scores = HeldOutScores.from_bytes(read_blob(database, report.scores_id, "report"))
    content = compute_report(scores)
    if "within_folds" not in content:
        return
    warnings = [warning for warning in report.warnings if warning["code"] != _POOLING_WARNING]
    if warnings != report.warnings or _is_inflated(stored["metrics"], content["metrics"]):
        log.info("Report %s now measures skill within its folds", id)
    else:
        within = stored.get("within_folds", content["within_folds"])
        content = stored | {"within_folds": within | {"headline": False}}
    changes = {"content": content, "metrics": _leading_metric(content), "warnings": warnings}
    with database.write() as session:
        session.execute(update(ReportRecord).where(ReportRecord.id == id).values(changes))
        if warnings != report.warnings:
            session.execute(
                update(ModelRecord).where(ModelRecord.id == id).values(warnings=warnings)
            )


def _is_inflated(pooled: dict[str, float | None], within: dict[str, float | None]) -> bool:
    """Whether pooling inflated a metric. It did if the metric is undefined within the folds."""
    return any(
        (own := within[name]) is None or value - own >= _MIN_INFLATION
        for name, value in pooled.items()
        if value is not None
    )
