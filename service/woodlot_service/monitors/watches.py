"""Decides which monitors log a request.

A monitor on a model logs all its predictions, whatever the request called it. A monitor on an alias
logs the requests that name the alias, or the id of the model that it points to. It leaves out
those that name another alias, so that `staging` does not end up in the log of `production`.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from sqlalchemy import select

from woodlot_service.storage.database import Database
from woodlot_service.storage.tables import AliasRecord, MonitorRecord

_QUERY = select(
    MonitorRecord.id, MonitorRecord.key, MonitorRecord.model_id, AliasRecord.model_id
).outerjoin(AliasRecord, AliasRecord.id == MonitorRecord.model_id)


class Watch(NamedTuple):
    """What it takes to write to a monitor's log."""

    monitor_id: str
    key: str | None


@dataclass(frozen=True)
class Watches:
    """All monitors as they were at one moment, so that a prediction needs no query."""

    by_reference: dict[str, tuple[Watch, ...]] = field(default_factory=dict)
    by_aliased_model: dict[str, tuple[Watch, ...]] = field(default_factory=dict)

    @classmethod
    def load(cls, database: Database) -> Self:
        with database.engine.connect() as connection:
            rows = connection.execute(_QUERY).all()
        by_reference = defaultdict[str, tuple[Watch, ...]](tuple)
        by_aliased_model = by_reference.copy()
        for monitor_id, key, reference, aliased_model_id in rows:
            by_reference[reference] += (Watch(monitor_id, key),)
            if aliased_model_id is not None:
                by_aliased_model[aliased_model_id] += (Watch(monitor_id, key),)
        return cls(dict(by_reference), dict(by_aliased_model))

    def of(self, reference: str, model_id: str) -> tuple[Watch, ...]:
        """The monitors of a request that named `reference` and was answered by this model."""
        of_aliases = self.by_aliased_model if reference == model_id else self.by_reference
        return self.by_reference.get(model_id, ()) + of_aliases.get(reference, ())

    def with_ids(self, monitor_ids: list[str]) -> tuple[Watch, ...]:
        """Those of these monitors that still exist."""
        watches = (watch for group in self.by_reference.values() for watch in group)
        return tuple(watch for watch in watches if watch.monitor_id in monitor_ids)
