"""Builds a monitor's report from its log."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from woodlot.base.warnings import WarningItem, warn
from woodlot.evaluation import headline_metrics
from woodlot.schema.cells import counted
from woodlot_service.backend import Backend
from woodlot_service.errors import NotFoundError
from woodlot_service.http.load import Size
from woodlot_service.models.store import get_model, resolve_alias, size_of_loading
from woodlot_service.monitors.alerts import count_without_key, log_alerts
from woodlot_service.monitors.joined import JoinedLog, Selection, count_stored_rows
from woodlot_service.monitors.log import Log, get_monitor, open_log
from woodlot_service.monitors.monitored import MonitoredModel
from woodlot_service.monitors.periods import Period
from woodlot_service.monitors.report_schemas import (
    Alert,
    LoggedModel,
    MonitorReport,
    OutcomeCounts,
    TrainingMetrics,
    Window,
)
from woodlot_service.monitors.results import ModelResults, model_alerts
from woodlot_service.monitors.schemas import Monitor
from woodlot_service.monitors.segments import SECOND, to_datetime, to_nanoseconds
from woodlot_service.monitors.windows import cut_into_windows
from woodlot_service.storage.database import Database
from woodlot_service.storage.tables import utc_now

_ALL_TIME = Period()


def size_of_log_work(database: Database, monitor_id: str) -> Size:
    """The size class of work that loads a monitor's model and joins its log."""
    model = get_model(database, get_monitor(database, monitor_id).model_id)
    n_rows = count_stored_rows(database, monitor_id)
    return max(Size.of(n_rows, small=2000, medium=25_000_000), size_of_loading(model))


def build_monitor_report(
    backend: Backend,
    monitor_id: str,
    period: Period = _ALL_TIME,
    window: int | None = None,
    model_id: str | None = None,
) -> MonitorReport:
    """`window` is a length in nanoseconds. `model_id` names the model to describe, or its alias."""
    with _open(backend, monitor_id, period, model_id, all_models=True) as (log, models, main):
        joined = JoinedLog(backend, log)
        rows = joined.select(period)
        windows, by_model = cut_into_windows(rows, window), rows.by_model()
        fields: dict[str, Any] = {"alerts": []}
        described: dict[str, Iterator[Window]] = {}
        for id, own_rows in by_model.items():
            own_windows = [each for each in windows if each.model_id == id]
            results = ModelResults(joined, models[id], own_rows, own_windows)
            described[id] = iter(list(results.windows()))
            fields = results.period() if id == main.id else fields
        fields["alerts"] += log_alerts(log, period, rows)
        monitor, target = Monitor.of(log.monitor), main.model.target
        monitor.warnings = [*monitor.warnings, *_warnings(main, by_model)]
        training = TrainingMetrics(**main.training[0]._asdict()) if main.training else None
        names = fields.get("metrics") or (training.metrics if training else {})
        return MonitorReport(
            **dict(monitor),
            **fields,
            report_model_id=main.id,
            task=target.task,
            target=target.name,
            positive_class=target.positive_class,
            predictions=rows.n_rows,
            labelled=rows.n_labelled,
            without_key=count_without_key(log, rows),
            outcomes=OutcomeCounts(matched=joined.matched, unmatched=joined.unmatched),
            models=[_logged_model(*each) for each in by_model.items()],
            headline=headline_metrics(target.task, main.settings.objective, names),
            training=training,
            window_seconds=(windows[0].end - windows[0].start) // SECOND if windows else None,
            windows=[next(described[each.model_id]) for each in windows],
        )


def current_alerts(backend: Backend, monitor_id: str) -> list[Alert]:
    """The `alerts` of a report without options, at less cost."""
    with _open(backend, monitor_id, _ALL_TIME, None, all_models=False) as (log, _, main):
        joined = JoinedLog(backend, log)
        rows = joined.select(_ALL_TIME)
        own_rows = rows.by_model().get(main.id)
        alerts = model_alerts(joined, main, own_rows) if own_rows else []
        return [*alerts, *log_alerts(log, _ALL_TIME, rows)]


class _Opened(NamedTuple):
    log: Log
    models: dict[str, MonitoredModel]
    main: MonitoredModel
    """The model that the report describes."""


@contextmanager
def _open(
    backend: Backend, monitor_id: str, period: Period, model_id: str | None, *, all_models: bool
) -> Iterator[_Opened]:
    """No model may be loaded while a log is open, so it is opened again until all are at hand."""
    models: dict[str, MonitoredModel] = {}
    while True:
        with open_log(backend.database, monitor_id) as log:
            segments = log.between(period.start, period.end).predictions
            main_id = resolve_alias(log.session, model_id or log.monitor.model_id)
            if model_id is None and segments and period.end <= to_nanoseconds(utc_now()):
                main_id = max(segments, key=lambda each: each.last_time).model_id or main_id
            needed: Sequence[str | None] = [each.model_id for each in segments if all_models]
            if not (absent := {main_id, *filter(None, needed)}.difference(models)):
                yield _Opened(log, models, models[main_id])
                return
        for id in absent:
            try:
                models[id] = MonitoredModel.load(backend, id)
            except NotFoundError:  # The rows of a model that was just deleted have gone too.
                if id == main_id:
                    raise


def _logged_model(model_id: str, rows: Selection) -> LoggedModel:
    return LoggedModel(
        model_id=model_id,
        predictions=rows.n_rows,
        labelled=rows.n_labelled,
        first_at=to_datetime(rows.first_time),
        last_at=to_datetime(rows.last_time),
    )


def _warnings(main: MonitoredModel, by_model: dict[str, Selection]) -> Iterator[WarningItem]:
    if n_rows := sum(rows.n_rows for id, rows in by_model.items() if id != main.id):
        yield warn(
            "several_models",
            f"the metrics, drift and alerts are of model {main.id} alone, and leave out "
            f"{counted(n_rows, 'prediction')} by other models; 'model_id' chooses one of those",
        )
    evaluate = "measure it on a labelled dataset with POST /evaluations"
    if main.reference is None:
        cause = "its training dataset is gone; train it again in the service"
        cause = f"was imported; {evaluate}" if main.is_imported else cause
        message = f"drift cannot be measured, because the model holds no reference and {cause}"
        yield warn("no_reference", message)
    if not main.training:
        message = "the model has no training report, so no drop in performance can be found"
        yield warn("no_training_report", f"{message}; {evaluate}")
    if weight := main.model.request.get("weight"):
        message = f"these metrics count each row once, and the training report's use {weight!r}"
        yield warn("unweighted_metrics", message, weight)
