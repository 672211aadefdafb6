"""Stores and deletes monitors."""

from sqlalchemy.orm import Session

from woodlot.base.errors import InputError
from woodlot.schema.tables import match_names
from woodlot_service.http.idempotency import IdempotentRequest, record_key
from woodlot_service.models.store import find_model
from woodlot_service.monitors.log import find_monitor
from woodlot_service.monitors.schemas import MonitorBody
from woodlot_service.monitors.upkeep import delete_segments
from woodlot_service.storage.database import Database, find
from woodlot_service.storage.tables import AliasRecord, MonitorRecord, SegmentRecord, new_id
from woodlot_service.storage.vacuum import reclaim_space


def create_monitor(
    database: Database, options: MonitorBody, request: IdempotentRequest | None
) -> MonitorRecord:
    key = options.key and options.key.strip()
    if key == "":
        raise InputError("invalid_field", "key: name the column that identifies a row")
    with database.write() as session:
        # A deletion takes the same locks, so either it sees this monitor or this gets a 404.
        find(session, AliasRecord, options.model_id, lock=True)
        target = find_model(session, options.model_id, lock=True).summary["target"]
        if key and match_names([key], [target]):
            message = f"key: {key!r} is the model's target; name the column that identifies a row"
            raise InputError("invalid_field", message)
        monitor = MonitorRecord(id=new_id(), warnings=[], **options.model_dump() | {"key": key})
        session.add(monitor)
        return record_key(session, request, monitor)


def delete_monitor(database: Database, monitor_id: str) -> None:
    """Delete the monitor, and then its log. If the process dies between, a worker finishes."""

    def delete(session: Session) -> None:
        session.delete(find_monitor(session, monitor_id, lock=True))

    database.write_on_full_disk(delete)
    delete_segments(database, SegmentRecord.monitor_id == monitor_id)
    reclaim_space(database)
