"""Recomputes the reports of release 0.1.0 whose pooled metrics mistook the folds for skill.

Each report is checked once: afterwards its `within_folds` has `headline`, true or false.
"""

import logging
from typing import Any

from sqlalchemy import select, update

from woodlot.evaluation import HeldOutScores
from woodlot_service.reports.store import compute_figures
from woodlot_service.storage.blobs import read_blob
from woodlot_service.storage.database import Database, find
from woodlot_service.storage.tables import JobRecord, ModelRecord, ReportRecord

log = logging.getLogger(__name__)

_WARNING = "folds_differ"
_NOTABLE_LIFT = 0.02


def correct_reports(database: Database) -> None:
    """Safe to run in several processes at once. A failure is tried again at the next start."""
    query = select(JobRecord.id, JobRecord.request).join(
        ReportRecord, ReportRecord.id == JobRecord.id
    )
    with database.read() as session:
        ids = [id for id, request in session.execute(query) if _asked_for_folds(request)]
    for id in ids:
        try:
            _correct(database, id)
        except Exception:
            log.exception("Report %s could not be checked for pooled folds", id)


def _asked_for_folds(request: dict[str, Any]) -> bool:
    """Release 0.1.0 made folds of groups or periods only on request."""
    validation = request.get("validation") or {}
    return validation.get("method") in ("group", "time")


def _correct(database: Database, id: str) -> None:
    with database.read() as session:
        report = find(session, ReportRecord, id)
    if report is None or len(report.figures["per_fold"]) < 2:
        return
    stored = report.figures
    if "headline" in stored.get("within_folds", {}):
        return
    scores = HeldOutScores.from_bytes(read_blob(database, report.scores_id, "report"))
    figures = compute_figures(scores)
    if "within_folds" not in figures:
        return
    warnings = [warning for warning in report.warnings if warning["code"] != _WARNING]
    if warnings != report.warnings or _is_lifted(stored["metrics"], figures["metrics"]):
        log.info("Report %s now measures skill within its folds", id)
    else:
        within = stored.get("within_folds", figures["within_folds"])
        figures = stored | {"within_folds": within | {"headline": False}}
    changes = {"figures": figures, "metrics": figures["metrics"], "warnings": warnings}
    with database.write() as session:
        session.execute(update(ReportRecord).where(ReportRecord.id == id).values(changes))
        if warnings != report.warnings:
            session.execute(
                update(ModelRecord).where(ModelRecord.id == id).values(warnings=warnings)
            )


def _is_lifted(pooled: dict[str, float | None], within: dict[str, float | None]) -> bool:
    """A metric that no fold can measure came wholly from their differences."""
    return any(
        (own := within[name]) is None or value - own >= _NOTABLE_LIFT
        for name, value in pooled.items()
        if value is not None
    )
