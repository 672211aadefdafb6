"""Corrects, at start-up, two kinds of report that release 0.1.0 stored.

That release pooled folds of groups or periods, which mistook the folds' differences for skill. Each
such report is checked once: afterwards its `within_folds` has the key `headline`, true or false.
A quantile model's report gets its objective, and the metrics that go with it.
"""

import logging
from dataclasses import replace
from typing import Any

from sqlalchemy import select, update

from woodlot.evaluation import HeldOutScores
from woodlot_service.reports.store import compute_report, leading_metric, read_scores
from woodlot_service.storage.blobs import read_blob
from woodlot_service.storage.database import Database, find
from woodlot_service.storage.tables import JobRecord, ModelRecord, ReportRecord

log = logging.getLogger(__name__)

_POOLING_WARNING = "folds_differ"
_MIN_INFLATION = 0.02
_DEFAULT_ALPHA = 0.9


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
                _measure_within_folds(database, id)
            if (params := request.get("params") or {}).get("loss") == "quantile":
                _add_quantile_metrics(database, id, params)
        except Exception:
            log.exception("Report %s could not be brought up to date", id)


def _add_quantile_metrics(database: Database, id: str, params: dict[str, Any]) -> None:
    """Add a quantile's metrics to the report of a `gradient_boosting` of release 0.1.0."""
    with database.read() as session:
        report = find(session, ReportRecord, id)
    # After a comparison, the winner's loss need not be the one that the request began with.
    if report is None or report.content.keys() & {"objective", "leaderboard"}:
        return
    level = float(params.get("alpha", _DEFAULT_ALPHA))
    objective = {"name": "quantile", "params": {"level": level}, "reason": "It was asked for."}
    scores = read_scores(report, read_blob(database, report.scores_id, "report"))
    content = report.content | compute_report(replace(scores, objective=objective))
    content.pop("by_decile", None)
    changes = {"content": content, "metrics": leading_metric(content)}
    with database.write() as session:
        session.execute(update(ReportRecord).where(ReportRecord.id == id).values(changes))


def _asked_for_folds(request: dict[str, Any]) -> bool:
    """Release 0.1.0 made folds of groups or periods only on request."""
    validation = request.get("validation") or {}
    return validation.get("method") in ("group", "time")


def _measure_within_folds(database: Database, id: str) -> None:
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
    changes = {"content": content, "metrics": leading_metric(content), "warnings": warnings}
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
