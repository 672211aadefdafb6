"""One model's part of a report: its performance in the period and in each window."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from woodlot.base.arrays import Integers
from woodlot.evaluation import HeldOutScores
from woodlot.evaluation.intervals import or_null
from woodlot.evaluation.report import ConfusionMatrix, labelled_confusion_matrix
from woodlot.monitoring import drift
from woodlot.monitoring.estimate import estimate_metrics
from woodlot.monitoring.performance import LATEST_LABELLED_ROWS, measure
from woodlot_service.monitors.alerts import PeriodDrift, performance_alerts
from woodlot_service.monitors.joined import JoinedLog, Selection
from woodlot_service.monitors.measuring import BinCounter, SampledRows
from woodlot_service.monitors.monitored import MonitoredModel
from woodlot_service.monitors.report_schemas import (
    Alert,
    ColumnDrift,
    Drift,
    EstimatedMetrics,
    Window,
)
from woodlot_service.monitors.segments import to_datetime
from woodlot_service.monitors.windows import WindowRows

MAX_MEASURED_ROWS = 200_000
"""Above this, metrics rest on a sample. The windows share as many rows again."""

_MIN_MEASURED_ROWS = 1000
_CLASSES_AT_FULL_SIZE = 3
_MAX_COUNTED_PER_WINDOW = 5000
_COLUMNS_PER_WINDOW = 30
_MAX_CLASSES_IN_WINDOW_MATRIX = 20


class _Sample(NamedTuple):
    """The positions of the rows that stand for a selection."""

    labelled: Integers
    scored: Integers
    """For the estimate, which needs no outcomes."""

    @classmethod
    def of(
        cls, rows: Selection, monitored: MonitoredModel, period: Selection, n_windows: int
    ) -> "_Sample":
        """A window's rows are sampled only if those of its `period` are."""
        limit = _max_rows(monitored)
        per_window = max(_MIN_MEASURED_ROWS, limit // n_windows)
        n_scored = 0
        if monitored.is_calibrated:
            n_scored = limit if period.n_rows <= limit else per_window
        labelled = rows.sample(limit if period.n_labelled <= limit else per_window, labelled=True)
        return cls(labelled, rows.sample(n_scored))


def _max_rows(monitored: MonitoredModel) -> int:
    n_classes = max(len(monitored.model.target.classes), _CLASSES_AT_FULL_SIZE)
    return max(_MIN_MEASURED_ROWS, MAX_MEASURED_ROWS * _CLASSES_AT_FULL_SIZE // n_classes)


def _latest_labelled(rows: Selection) -> Integers:
    latest = rows.latest(LATEST_LABELLED_ROWS, labelled=True)
    return latest.sample(latest.n_labelled, labelled=True)


def model_alerts(joined: JoinedLog, monitored: MonitoredModel, rows: Selection) -> list[Alert]:
    """What `ModelResults.period` gives as `alerts`, without the work for its other fields."""
    period_drift = PeriodDrift.of(joined.log, monitored, rows)
    alerts = list(period_drift.alerts()) if period_drift else []
    if rows.n_labelled:
        samples = rows.sample(_max_rows(monitored), labelled=True), _latest_labelled(rows)
        sampled = SampledRows(joined, monitored, rows.runs, samples)
        alerts += performance_alerts(monitored, *map(sampled.labelled, samples))
    return alerts


class ModelResults:
    def __init__(
        self,
        joined: JoinedLog,
        monitored: MonitoredModel,
        rows: Selection,
        windows: Sequence[WindowRows],
    ) -> None:
        """`rows` are the model's in the period, and `windows` are the same rows, cut up."""
        self._log, self._monitored, self._rows, self._windows = joined.log, monitored, rows, windows
        self._sample, self._latest = _Sample.of(rows, monitored, rows, 1), _latest_labelled(rows)
        self._samples = [_Sample.of(each.rows, monitored, rows, len(windows)) for each in windows]
        wanted = [self._latest, *self._sample, *(each for pair in self._samples for each in pair)]
        self._windowed = Selection([run for window in windows for run in window.rows.runs])
        self._sampled = SampledRows(
            joined, monitored, self._windowed.runs, wanted, with_bounds=True
        )

    def period(self) -> dict[str, Any]:
        """The report's fields for the whole period."""
        scores = self._sampled.labelled(self._sample.labelled)
        fields = self._performance(self._windowed, scores, self._sample.scored, with_matrix=True)
        if scores.classes and len(scores.row):
            fields["confusion_matrix"] = labelled_confusion_matrix(scores, scores.classes)
        fields["alerts"] = []
        if period_drift := PeriodDrift.of(self._log, self._monitored, self._rows):
            fields |= _drift_fields(period_drift.drift) | {"alerts": list(period_drift.alerts())}
        latest = self._sampled.labelled(self._latest)
        fields["alerts"] += performance_alerts(self._monitored, scores, latest)
        return fields

    def windows(self) -> Iterator[Window]:
        model, reference = self._monitored.model, self._monitored.reference
        counter = reference and BinCounter(self._log, model.schema, reference)
        with_matrix = len(model.target.classes) <= _MAX_CLASSES_IN_WINDOW_MATRIX
        for (start, end, model_id, rows), sample in zip(self._windows, self._samples, strict=True):
            scores = self._sampled.labelled(sample.labelled)
            fields = self._performance(rows, scores, sample.scored, with_matrix=with_matrix)
            if reference and counter:
                counts = counter.count(rows.runs, _MAX_COUNTED_PER_WINDOW)
                fields |= _drift_fields(drift.find_drift(reference, [counts]), _COLUMNS_PER_WINDOW)
            yield Window(
                start=to_datetime(start),
                end=to_datetime(end),
                model_id=model_id,
                predictions=rows.n_rows,
                labelled=rows.n_labelled,
                **fields,
            )

    def _performance(
        self, rows: Selection, labelled: HeldOutScores, scored: Integers, *, with_matrix: bool
    ) -> dict[str, Any]:
        fields = measure(labelled)._asdict() | {
            "measured_rows": len(labelled.row),
            "mean_score": or_null(self._sampled.mean_score(rows)),
        }
        if len(scored):
            settings, outputs = self._monitored.settings, self._sampled.outputs(scored)
            expected = estimate_metrics(settings, outputs["predicted"], outputs["scores"])
            fields["estimate"] = estimate = EstimatedMetrics(metrics=expected.metrics)
            if with_matrix:
                counts = np.round(expected.matrix * rows.n_rows, 6).tolist()
                labels = settings.target.classes
                estimate.confusion_matrix = ConfusionMatrix(labels=labels, counts=counts)
        return fields


def _drift_fields(found: drift.Drift, n_columns: int | None = None) -> dict[str, Any]:
    """Beyond the `n_columns` most important columns, only those that drifted are listed."""
    columns = [
        ColumnDrift(
            column=each.column or "",
            distance=each.distance,
            drifted=each.drifted,
            reason=each.reason,
            importance=each.importance,
            missing_rate=each.missing_rate,
            training_missing_rate=each.reference_missing_rate,
            unseen_rate=each.unseen_rate or 0.0,
        )
        for rank, each in enumerate(found.columns)
        if n_columns is None or rank < n_columns or each.drifted
    ]
    return {"drift": columns, "score_drift": Drift.model_validate(vars(found.scores))}
