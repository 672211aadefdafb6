"""Reads an upload of outcomes, counts the keys that match, and stores it."""

from dataclasses import dataclass

from woodlot.evaluation.scores import choice_of
from woodlot.io import read_chunks
from woodlot.monitoring.join import BYTES_PER_OUTCOME, join_outcomes
from woodlot.monitoring.outcomes import Outcomes, read_outcomes
from woodlot.schema import Label, ReadOptions
from woodlot_service.backend import Backend, limits_of
from woodlot_service.errors import ServiceError
from woodlot_service.http.bodies import Body
from woodlot_service.http.idempotency import IdempotentRequest, record_key
from woodlot_service.models.store import load_model
from woodlot_service.monitors.joined import concatenate_parts
from woodlot_service.monitors.log import find_monitor, get_monitor, open_log
from woodlot_service.monitors.report_schemas import OutcomesReceipt
from woodlot_service.monitors.segments import outcome_segments
from woodlot_service.storage.database import Database
from woodlot_service.storage.tables import MonitorRecord

_BYTES_PER_PREDICTION = 16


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
    backend: Backend, monitor_id: str, body: Body, options: ReadOptions
) -> CheckedOutcomes:
    """Read the table by the rules of the model that the monitor follows now. Nothing is stored."""
    monitor = get_monitor(backend.database, monitor_id)
    body.check_has_table()
    model = load_model(backend, monitor.model_id)
    outcomes = read_outcomes(
        read_chunks(body.content, options, limits_of(backend.settings)),
        require_key(monitor),
        model.target,
        choice_of(model.objective),
    )
    with open_log(backend.database, monitor_id) as log:
        n_logged, n_sent = sum(each.n_rows for each in log.predictions), len(outcomes.keys)
        backend.allow_memory(_BYTES_PER_PREDICTION * n_logged + BYTES_PER_OUTCOME * n_sent)
        keys = concatenate_parts(log.predictions, log.keys)
    # The counts do not depend on any times, so the keys stand in for them.
    _, matched, unmatched = join_outcomes(outcomes.keys, outcomes.keys, keys, keys)
    receipt = OutcomesReceipt(
        rows=n_sent + outcomes.n_blank,
        blank=outcomes.n_blank,
        repeated=n_sent - matched - unmatched,
        matched=matched,
        unmatched=unmatched,
        warnings=outcomes.warnings,
    )
    return CheckedOutcomes(outcomes, model.target.classes, receipt)


def store_outcomes(
    database: Database, monitor_id: str, checked: CheckedOutcomes, key: IdempotentRequest | None
) -> MonitorRecord:
    outcomes = checked.outcomes
    segments = outcome_segments(monitor_id, outcomes.keys, outcomes.values, checked.labels)
    with database.write() as session:
        monitor = find_monitor(session, monitor_id, lock=True)
        session.add_all(segments)
        return record_key(session, key, monitor)
