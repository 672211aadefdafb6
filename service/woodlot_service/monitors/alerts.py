"""Finds a monitor's alerts, and words them."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from woodlot.evaluation import METRICS, HeldOutScores
from woodlot.monitoring.drift import LATEST_ROWS, ColumnDrift, Drift, find_drift
from woodlot.monitoring.performance import can_show_drop, find_drop, measure, watched_metrics
from woodlot.schema.cells import counted
from woodlot_service.monitors.joined import Selection
from woodlot_service.monitors.log import Log
from woodlot_service.monitors.measuring import BinCounter
from woodlot_service.monitors.monitored import MonitoredModel
from woodlot_service.monitors.periods import Period
from woodlot_service.monitors.report_schemas import Alert
from woodlot_service.monitors.segments import DAY, MAX_ROWS, to_nanoseconds
from woodlot_service.storage.tables import MonitorRecord, utc_now

_MAX_COUNTED = 2 * MAX_ROWS
"""The segments at both ends of a period."""
_LOSS_LASTS = timedelta(days=1)
_MIN_FRACTION_WITHOUT_KEY = 0.01
"""A few rows that someone tried by hand are no fault of a client."""


@dataclass(frozen=True)
class PeriodDrift:
    """The drift of a period, judged on all its rows and on its latest ones."""

    drift: Drift
    scopes: list[str]
    """What each judged window is called in a message."""

    @classmethod
    def of(cls, log: Log, monitored: MonitoredModel, rows: Selection) -> "PeriodDrift | None":
        if (reference := monitored.reference) is None:
            return None
        windows = {f"the period's {counted(rows.n_rows, 'row')}": rows}
        if rows.n_rows > LATEST_ROWS:
            windows[f"the latest {LATEST_ROWS} rows"] = rows.latest(LATEST_ROWS)
        counter = BinCounter(log, monitored.model.schema, reference)
        counts = [counter.count(each.runs, _MAX_COUNTED) for each in windows.values()]
        return cls(find_drift(reference, counts), list(windows))

    def alerts(self) -> Iterator[Alert]:
        for each in self.drift.columns:
            if each.drifted:
                message = f"the column {each.column!r} has drifted{self._evidence(each)}"
                yield Alert(code="input_drift", message=message, column=each.column)
        if (scores := self.drift.scores).drifted:
            message = f"the model's output has drifted{self._evidence(scores)}"
            yield Alert(code="score_drift", message=message)

    def _evidence(self, drift: ColumnDrift) -> str:
        return f" in {self.scopes[drift.window]}: {drift.reason}"


def performance_alerts(
    monitored: MonitoredModel, period: HeldOutScores, latest: HeldOutScores
) -> Iterator[Alert]:
    names = watched_metrics(monitored.settings)
    scopes = {"the period's labelled rows": period}
    if len(latest.row) < len(period.row):
        scopes[f"the latest {len(latest.row):,} labelled rows"] = latest
    for scope, scores in scopes.items():
        if can_show_drop(scores) and (
            drop := find_drop(measure(scores, names), monitored.training, names)
        ):
            report = "its evaluation" if monitored.is_imported else "the training report"
            message = (
                f"{METRICS[drop.metric].label} is {drop.value:.4g} on {scope}, against "
                f"{drop.in_training:.4g} in {report}, which is clearly worse"
            )
            yield Alert(code="performance_drop", message=message)
            return


def has_lost_rows(monitor: MonitorRecord, period: Period) -> bool:
    """Whether the last loss is in the period. Without `from` and `to`, only a recent one counts."""
    if (lost_at := monitor.last_lost_at) is None:
        return False
    is_recent = period != Period() or utc_now() - lost_at < _LOSS_LASTS
    return is_recent and period.start <= to_nanoseconds(lost_at) < period.end


def log_alerts(log: Log, period: Period, rows: Selection) -> Iterator[Alert]:
    """The alerts that are about the log, whichever models made its rows."""
    monitor = log.monitor
    if has_lost_rows(monitor, period):
        message = (
            f"{counted(monitor.lost_rows, 'prediction')} could not be logged, the last at "
            f"{monitor.last_lost_at:%Y-%m-%d %H:%M} UTC; the service's log says why"
        )
        yield Alert(code="rows_lost", message=message)
    if monitor.key is None or not rows.n_rows:
        return
    last_day = rows.since(rows.last_time - DAY)
    if (n_rows := count_without_key(log, last_day)) >= _MIN_FRACTION_WITHOUT_KEY * last_day.n_rows:
        message = (
            f"{n_rows:,} of the latest {counted(last_day.n_rows, 'row')} had no {monitor.key!r}, "
            "so no outcome can be joined to them; send that column with each prediction"
        )
        yield Alert(code="missing_keys", message=message)


def count_without_key(log: Log, rows: Selection) -> int:
    return sum(
        run.segment.n_without_key
        if run.is_whole or not run.segment.n_without_key
        else len(run.rows) - int(np.count_nonzero(log.keys(run.segment)[run.in_segment]))
        for run in rows.runs
    )
