"""Reads an upload of outcomes, counts the keys that match, and stores it."""

from dataclasses import dataclass

from woodlot.evaluation.scores import choice_of
from woodlot.io import read_chunks
from woodlot.monitoring.join import BYTES_PER_OUTCOME
from woodlot.monitoring.matching import match_outcomes
from woodlot.monitoring.outcomes import Outcomes, read_outcomes
from woodlot.schema import Label
from woodlot_service.backend import Backend, limits_of
from woodlot_service.errors import ServiceError
from woodlot_service.http.bodies import Body
from woodlot_service.http.idempotency import IdempotentRequest, record_key
from woodlot_service.models.store import load_model
from woodlot_service.monitors.joined import concatenate_parts
from woodlot_service.monitors.log import Log, find_monitor, get_monitor, open_log
from woodlot_service.monitors.report_schemas import OutcomesOptions, OutcomesReceipt
from woodlot_service.monitors.resent import without_resent
from woodlot_service.monitors.segments import KEY_COLUMN, outcome_segments
from woodlot_service.storage.database import Database
from woodlot_service.storage.tables import MonitorRecord

_BYTES_PER_PREDICTION = 32


@dataclass(frozen=True)
class CheckedOutcomes:
    outcomes: Outcomes
    labels: list[Label]
    receipt: OutcomesReceipt


def require_key(monitor: MonitorRecord) -> str:
    if monitor.key is None:
        raise ServiceError(
            409,
            "monitor_has_no_key",
            "this monitor has no 'key', so outcomes cannot be joined to its predictions; create "
            "one whose 'key' names the column that identifies a row",
        )
    return monitor.key


def check_outcomes(
    backend: Backend, monitor_id: str, body: Body, options: OutcomesOptions
) -> CheckedOutcomes:
    """Read the table by the rules of the model that the monitor follows now. Nothing is stored."""
    monitor = get_monitor(backend.database, monitor_id)
    body.check_has_table()
    model, key = load_model(backend, monitor.model_id), require_key(monitor)
    outcomes = read_outcomes(
        read_chunks(body.content, options, limits_of(backend.settings)),
        key,
        model.target,
        choice_of(model.objective),
    )
    with open_log(backend.database, monitor_id) as log:
        n_logged, n_sent = sum(each.n_rows for each in log.predictions), len(outcomes.keys)
        backend.allow_memory(_BYTES_PER_PREDICTION * n_logged + BYTES_PER_OUTCOME * n_sent)
        logged, latest = concatenate_parts(log.predictions, log.keys), _latest_key(log)
        matching = match_outcomes(outcomes, key, logged, latest, options.day_first)
        outcomes = without_resent(backend, log, matching.outcomes, model.target, options.resent)
    matched, unmatched = matching.n_matched, matching.n_unmatched
    receipt = OutcomesReceipt(
        rows=n_sent + outcomes.n_blank,
        blank=outcomes.n_blank,
        repeated=n_sent - matched - unmatched,
        matched=matched,
        unmatched=unmatched,
        warnings=outcomes.warnings,
    )
    return CheckedOutcomes(outcomes, model.target.classes, receipt)


def _latest_key(log: Log) -> str | None:
    for segment in reversed(log.predictions):
        if segment.n_without_key < segment.n_rows:
            return str(log.cells(segment, [KEY_COLUMN])[KEY_COLUMN].drop_null()[-1].as_py())
    return None


def store_outcomes(
    database: Database, monitor_id: str, checked: CheckedOutcomes, key: IdempotentRequest | None
) -> MonitorRecord:
    outcomes = checked.outcomes
    segments = outcome_segments(monitor_id, outcomes.keys, outcomes.values, checked.labels)
    with database.write() as session:
        monitor = find_monitor(session, monitor_id, lock=True)
        session.add_all(segments)
        return record_key(session, key, monitor)
