"""The charts of a monitor's windows over time. A chart with nothing to show is left out."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise

from woodlot.evaluation import METRICS
from woodlot.evaluation.metrics import MetricFormat
from woodlot_service.monitors.report_schemas import MonitorReport, Window
from woodlot_service.web.charts import Axis, Chart, Series
from woodlot_service.web.formats import as_metric, cell, counted, duration, number

_DRIFT_LINES = 4
_MIN_DISTANCE_SHOWN = 0.2
"""The distance axis reaches at least this far, so that noise does not look like a shift."""


def of_monitor(report: MonitorReport) -> list[Chart]:
    if not report.windows:
        return []
    makers = _predictions, _mean_score, _leading_metric, _drift
    return [chart for make in makers if (chart := make(report))]


def _predictions(report: MonitorReport) -> Chart:
    edges = sorted({time for window in report.windows for time in (window.start, window.end)})

    def bars(count: Callable[[Window], int], label: str, colour: int) -> Series:
        by_start = Counter[object]()
        for window in report.windows:
            by_start[window.start] += count(window)
        heights = [by_start[start] for start, _ in pairwise(edges)]
        return Series([edge.timestamp() for edge in edges], heights, label, colour, "bars")

    series = [bars(lambda window: window.predictions, "Predictions", 0)]
    if report.labelled:
        series.append(bars(lambda window: window.labelled, "With an outcome", 1))
    return Chart(
        "Predictions",
        f"In windows of {duration(report.window_seconds or 0)}.",
        f"{counted(report.predictions, 'prediction')}, {number(report.labelled)} with an outcome.",
        _time_axis(report),
        Axis("Rows", "count"),
        series,
    )


def _mean_score(report: MonitorReport) -> Chart | None:
    if not (series := _by_model(report, lambda window: window.mean_score, "This model")):
        return None
    title, meaning = {
        "binary": ("Mean score", f"The mean probability of “{cell(report.positive_class)}”."),
        "multiclass": ("Mean confidence", "The mean probability of the predicted class."),
    }.get(report.task or "", ("Mean prediction", ""))
    values = [value for each in series for value in each.y if value is not None]
    # The axis includes 0, so that a step looks as large as it is.
    limits = min(0, *values), max(0, *values) * 1.1
    return Chart(
        title,
        f"{meaning} A sudden step often means that an input has changed.".strip(),
        f"It lies between {number(min(values))} and {number(max(values))}.",
        _time_axis(report),
        Axis(title, "number", limits=limits),
        series,
    )


def _leading_metric(report: MonitorReport) -> Chart | None:
    if not report.headline:
        return None
    name = report.headline[0]
    measured = _by_model(report, lambda window: window.metrics.get(name), "Measured", name)
    series = [*_estimated(report, name), *measured]
    if not series:
        return None
    series = [*_of_training(report, name), *series]
    metric = METRICS[name]
    caption = "No outcomes are in, so this is only an estimate from the scores."
    if measured:
        caption = "By the time of the prediction, with 95% intervals."
    better = {"maximize": " Higher is better.", "minimize": " Lower is better."}
    return Chart(
        f"{metric.label} over time",
        caption + better.get(metric.direction or "", ""),
        f"Over the whole period it is {as_metric(report.metrics.get(name), name)}."
        if measured
        else caption,
        _time_axis(report),
        _fitted_axis(metric.label, metric.format, series),
        series,
    )


def _estimated(report: MonitorReport, metric: str) -> list[Series]:
    points = [
        (_middle(window), value)
        for window in _current(report)
        if window.estimate and (value := window.estimate.metrics.get(metric)) is not None
    ]
    if not points:
        return []
    times, values = zip(*points, strict=True)
    return [Series(times, values, "Estimated, without outcomes", 2, "dashes")]


def _of_training(report: MonitorReport, metric: str) -> list[Series]:
    if not report.training or (value := report.training.metrics.get(metric)) is None:
        return []
    ends = report.training.intervals.get(metric)
    band = ([ends[0]] * 2, [ends[1]] * 2) if ends else None
    return [Series(_span(report), [value] * 2, "Training report", 0, "guide", band)]


def _drift(report: MonitorReport) -> Chart | None:
    windows = [window for window in _current(report) if window.drift]
    # The sort is stable, so the order of importance holds within each part.
    shown = sorted(report.drift, key=lambda each: not each.drifted)[:_DRIFT_LINES]
    if len(windows) < 2 or not shown:
        return None
    distances = [{each.column: each.distance for each in window.drift} for window in windows]
    times = list(map(_middle, windows))
    series = [
        Series(times, [each.get(drift.column) for each in distances], drift.column, colour, "knots")
        for colour, drift in enumerate(shown, 1)
    ]
    highest = max(value or 0 for each in series for value in each.y)
    return Chart(
        "Drift over time",
        "The drifted and the most important columns. Small windows are far off by chance alone.",
        f"The largest distance in a window is {number(highest)}.",
        _time_axis(report),
        Axis("Distance from training", "score", limits=(0, max(highest, _MIN_DISTANCE_SHOWN))),
        series,
    )


def _by_model(
    report: MonitorReport,
    value: Callable[[Window], float | None],
    label: str,
    metric: str | None = None,
) -> list[Series]:
    """A series for the report's model, and one for the others. `metric` adds its intervals."""
    others = [window for window in report.windows if window.model_id != report.report_model_id]
    series = []
    for windows, name, colour in ((others, "Other models", 3), (_current(report), label, 1)):
        if known := [window for window in windows if value(window) is not None]:
            ends = [window.intervals.get(metric or "") or (None, None) for window in known]
            interval = ([low for low, _ in ends], [high for _, high in ends]) if metric else None
            times, values = list(map(_middle, known)), list(map(value, known))
            series.append(Series(times, values, name, colour, "knots", interval))
    return series


def _fitted_axis(title: str, unit: MetricFormat, series: Sequence[Series]) -> Axis:
    lines = (line for each in series for line in (each.y, *(each.interval or ())))
    values = [value for line in lines for value in line if value is not None]
    return Axis(title, unit, limits=(min(values), max(values)))


def _current(report: MonitorReport) -> list[Window]:
    return [window for window in report.windows if window.model_id == report.report_model_id]


def _middle(window: Window) -> float:
    return (window.start.timestamp() + window.end.timestamp()) / 2


def _span(report: MonitorReport) -> tuple[float, float]:
    """The windows and one more on each side, so that a single one does not fill its chart."""
    step = report.window_seconds or 0
    return report.windows[0].start.timestamp() - step, report.windows[-1].end.timestamp() + step


def _time_axis(report: MonitorReport) -> Axis:
    day = report.windows[0].start
    return Axis(f"Time in UTC, from {day.day} {day:%b %Y}", "time", limits=_span(report))
