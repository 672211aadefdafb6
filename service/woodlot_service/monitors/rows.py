"""A monitor's logged rows with their outcomes, as a typed table in time order."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from woodlot.base.arrays import Array
from woodlot.model.trained import TrainedModel
from woodlot.schema import Table
from woodlot_service.backend import Backend


@dataclass(frozen=True, eq=False)
class LoggedRows:
    """Some consecutive rows of a log."""

    table: Table
    """The key, the model's inputs, the other columns that its training request names, and the
    outcome under the target's name. All chunks have the same columns and types."""
    times: Array
    """When each row was scored, as `datetime64[us]` in UTC."""


def logged_rows(
    backend: Backend,
    monitor_id: str,
    model: TrainedModel,
    *,
    start: datetime | None = None,
    end: datetime | None = None,
    labelled_only: bool = False,
) -> Iterator[LoggedRows]:
    """The rows of all the monitor's models, oldest first, in the columns and types of `model`.

    No chunk is empty. Only a key's latest prediction has an outcome, so with `labelled_only` no
    key comes twice.
    """
    raise NotImplementedError
