"""The charts of a report, as plain data. A chart with nothing to show is left out.

`chart_svg` draws them. It is imported on first use, because matplotlib is slow to import.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from markupsafe import Markup

from woodlot.evaluation import METRICS, Report
from woodlot.evaluation.metrics import MetricFormat
from woodlot.evaluation.report import ClassReport
from woodlot_service.models.schemas import ModelDetail
from woodlot_service.web.formats import as_metric, cell, number, percent

Values = Sequence[float | None]
Style = Literal["line", "thin", "guide", "dashes", "knots", "dots", "spot", "points", "bars"]
_Named = Sequence[tuple[str, Report | ClassReport]]

SERIES_COLOURS = 8
_DATE_TICKS = 3


@dataclass(frozen=True)
class Series:
    x: Values
    y: Values
    label: str | None = None
    colour: int = 1
    """From 1 to `SERIES_COLOURS`; 0 is the grey of a guide."""
    style: Style = "line"
    """With `bars`, `x` holds the bin edges."""
    interval: tuple[Values, Values] | None = None
    """The lower and upper end at each `x`: a band around a guide, and otherwise whiskers."""


@dataclass(frozen=True)
class Axis:
    title: str
    unit: MetricFormat | Literal["time", "count"] = "percent"
    """A `percent` or `score` axis spans 0 to 1, unless it has `limits`. The others fit the data.

    A `time` is in seconds since 1970, and is shown in UTC.
    """
    ticks: Sequence[str] = ()
    """Labels for the positions 0, 1, 2 and so on. Empty ones are skipped."""
    limits: tuple[float, float] | None = None


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    """How to read the chart."""
    alt_text: str
    """What the chart shows, for screen readers."""
    x: Axis
    y: Axis
    series: Sequence[Series]

    def inline(self) -> Markup:
        """SVG in the page's colours. The page adds the legend, so that long labels can wrap."""
        from woodlot_service.web import chart_svg

        return Markup(chart_svg.draw(self, standalone=False))

    def as_file(self) -> str:
        from woodlot_service.web import chart_svg

        return chart_svg.draw(self, standalone=True)


def of_report(report: Report) -> list[Chart]:
    makers = (
        roc,
        _precision_recall,
        _lift,
        _reliability,
        _by_decile,
        _lorenz,
        _actual_vs_predicted,
        _residuals,
        _learning_curve,
    )
    return [chart for make in makers if (chart := make(report))]


def compared(reports: Sequence[Report]) -> list[Chart]:
    """The ROC, precision-recall and Lorenz charts, with a curve for each report."""
    named = [(f"Model {place}", report) for place, report in enumerate(reports, 1)]
    charts = _roc_of(named), _precision_recall_of(named), _lorenz_of(named)
    return [chart for chart in charts if chart]


def roc(report: Report) -> Chart | None:
    return _roc_of(_classes(report), *_at_threshold(report, "fpr", "recall"))


def trade_off(report: Report) -> Chart | None:
    """F-beta, precision and recall against the threshold."""
    if (table := report.threshold_table) is None:
        return None
    points = sorted([*table.rows, *table.best.values()], key=lambda point: point.threshold)
    thresholds = [point.threshold for point in points]

    def along(metric: str) -> list[float | None]:
        return [point.metrics[metric] for point in points]

    return Chart(
        "F-beta against threshold",
        "A lower threshold finds more and is wrong more often.",
        f"F-beta is {as_metric(report.metrics['f_beta'], 'f_beta')} at {number(report.threshold)}.",
        Axis("Threshold", "score"),
        Axis("Value", "score"),
        [
            Series(thresholds, along("f_beta"), f"F-beta (beta {number(report.beta)})"),
            Series(thresholds, along("precision"), "Precision", 3, "thin"),
            Series(thresholds, along("recall"), "Recall", 2, "thin"),
            Series([report.threshold] * 2, [0, 1], "Threshold", 0, "guide"),
        ],
    )


def effects(model: ModelDetail, curves: Iterable[Mapping[str, Any]]) -> list[Chart]:
    """A chart for each partial dependence curve, all on one scale."""
    drawn = [
        (curve, np.reshape(curve.get("rates", curve["means"]), (len(curve["values"]), -1)))
        for curve in curves
        if curve["values"]
    ]
    if not drawn:
        return []
    every = np.vstack([means for _, means in drawn])
    outputs = np.sort(np.argsort(-every.mean(axis=0))[:SERIES_COLOURS]).tolist()
    titles = {"binary": "Mean score", "multiclass": "Mean probability"}
    title = titles.get(model.task, "Mean rate" if model.exposure else "Mean prediction")
    scale = Axis(title, "number", limits=(every[:, outputs].min(), every[:, outputs].max()))
    classes = model.classes if model.task == "multiclass" else None
    types = {column.name: column.type for column in model.input_schema}
    return [
        _effect(
            curve,
            types[curve["column"]],
            [(cell(classes[at]) if classes else None, means[:, at].tolist()) for at in outputs],
            scale,
        )
        for curve, means in drawn
    ]


def _effect(
    curve: Mapping[str, Any], type: str, lines: list[tuple[str | None, list[float]]], scale: Axis
) -> Chart:
    """Numbers and times make a line. Categories run down the side, where their names fit."""
    values, (_, first) = curve["values"], lines[0]
    labels, places = list(map(cell, values)), range(len(values))
    summary = (
        f"It is lowest at {labels[np.argmin(first)]} ({number(min(first))}), and highest at "
        f"{labels[np.argmax(first)]} ({number(max(first))})."
    )
    if type not in ("number", "datetime", "time"):
        series = [Series(y, places, name, n, "points") for n, (name, y) in enumerate(lines, 1)]
        return Chart(curve["column"], "", summary, scale, Axis("", "number", labels), series)
    x, axis = values, Axis("", "number")
    if isinstance(values[0], str):
        shown = ((np.arange(_DATE_TICKS) + 0.5) * len(values) / _DATE_TICKS).astype(int)
        x = places
        axis = Axis(
            "Quantiles", "number", [labels[at][:10] if at in shown else "" for at in places]
        )
    series = [Series(x, y, name, n, "knots") for n, (name, y) in enumerate(lines, 1)]
    return Chart(curve["column"], "", summary, axis, scale, series)


def _classes(report: Report) -> _Named:
    """The positive class, or as many of the largest classes as there are colours."""
    if report.per_class is None:
        return [(cell(report.positive_class), report)]
    largest = sorted(report.per_class, key=lambda each: -each.support)[:SERIES_COLOURS]
    return [(cell(each.label), each) for each in largest]


def _at_threshold(report: Report, x: str, y: str) -> list[Series]:
    # The operating point comes from pooled counts, so it would not lie on a fold-averaged curve.
    if report.task != "binary" or (report.within_folds and report.within_folds.headline):
        return []
    return [Series([report.metrics[x]], [report.metrics[y]], "At the threshold", 2, "spot")]


def _with_area(name: str, part: Report | ClassReport, metric: str) -> str:
    return f"{name} (area {as_metric(part.metrics[metric], metric)})"


def _roc_of(named: _Named, *marks: Series) -> Chart | None:
    curves = [
        Series(part.roc.fpr, part.roc.tpr, _with_area(name, part, "roc_auc"), colour)
        for colour, (name, part) in enumerate(named, 1)
        if part.roc and part.roc.fpr
    ]
    if not curves:
        return None
    return Chart(
        "ROC curve",
        "Cases found against false alarms, at every threshold. Nearer the top left is better.",
        "; ".join(str(curve.label) for curve in curves),
        Axis("False alarm rate"),
        Axis("Recall"),
        [Series([0, 1], [0, 1], "Chance", 0, "guide"), *curves, *marks],
    )


def _precision_recall(report: Report) -> Chart | None:
    return _precision_recall_of(_classes(report), *_at_threshold(report, "recall", "precision"))


def _precision_recall_of(named: _Named, *marks: Series) -> Chart | None:
    curves = [
        Series(curve.recall, curve.precision, _with_area(name, part, "average_precision"), colour)
        for colour, (name, part) in enumerate(named, 1)
        if (curve := part.precision_recall) and curve.recall
    ]
    if not curves:
        return None
    return Chart(
        "Precision and recall",
        "How often a flag is right, as more of the cases are found. Higher is better.",
        "; ".join(str(curve.label) for curve in curves),
        Axis("Recall"),
        Axis("Precision"),
        [*curves, *marks],
    )


def _lift(report: Report) -> Chart | None:
    if not (gains := report.gains) or not gains.share:
        return None
    tenth = gains.share.index(0.1)
    summary = (
        f"The top tenth of the scores holds {percent(gains.gain[tenth])} of the cases, "
        f"{gains.lift[tenth]:.1f} times as many as a random tenth."
    )
    return Chart(
        "Lift",
        summary,
        summary,
        Axis("Rows flagged, highest scores first"),
        Axis("Times better than chance", "number"),
        [Series([0, 1], [1, 1], "Chance", 0, "guide"), Series(gains.share, gains.lift, "Model")],
    )


def _reliability(report: Report) -> Chart | None:
    if (bins := report.reliability) is None:
        return None
    return Chart(
        "Reliability",
        "Of the rows given 70%, did 70% turn out so? On the diagonal, they did.",
        f"Probabilities are off by {percent(bins.expected_calibration_error)} on average.",
        Axis("Predicted probability"),
        Axis("What happened"),
        [
            Series([0, 1], [0, 1], "Perfect", 0, "guide"),
            Series(bins.predicted, bins.observed, "Model", style="knots"),
        ],
    )


def _by_decile(report: Report) -> Chart | None:
    if not (deciles := report.by_decile):
        return None
    predicted = [each.mean_predicted for each in deciles]
    observed = [each.mean_observed for each in deciles]
    places = range(len(deciles))
    return Chart(
        "Actual against expected by decile",
        "A steeper rise separates the rows better. Where the lines part, the model is biased.",
        f"The actual mean goes from {number(observed[0])} to {number(observed[-1])}, and the "
        f"expected one from {number(predicted[0])} to {number(predicted[-1])}.",
        Axis("Decile of the prediction", "number", [cell(each.label) for each in deciles]),
        Axis("Mean, or rate per exposure", "number"),
        [
            Series(places, predicted, "Expected", style="knots"),
            Series(places, observed, "Actual", 2, "knots"),
        ],
    )


def _lorenz(report: Report) -> Chart | None:
    return _lorenz_of([("Model", report)])


def _lorenz_of(named: Sequence[tuple[str, Report]]) -> Chart | None:
    curves = [
        Series(curve.exposure, curve.actual, f"{name} (Gini {gini})", colour)
        for colour, (name, report) in enumerate(named, 1)
        if (curve := report.lorenz) and (gini := as_metric(report.metrics["gini"], "gini"))
    ]
    if not curves:
        return None
    return Chart(
        "Lorenz curve",
        "How much of the total falls on the lowest predictions. Further below the line is better.",
        "; ".join(str(curve.label) for curve in curves),
        Axis("Rows or exposure, lowest prediction first"),
        Axis("Actual total"),
        [Series([0, 1], [0, 1], "Chance", 0, "guide"), *curves],
    )


def _actual_vs_predicted(report: Report) -> Chart | None:
    if report.residuals is None:
        return None
    sample = report.residuals.sample
    pairs = [
        (predicted, predicted + residual)
        for predicted, residual in zip(sample["predicted"], sample["residual"], strict=True)
        if predicted is not None and residual is not None
    ]
    if not pairs:
        return None
    predicted, actual = zip(*pairs, strict=True)
    ends = [min(predicted + actual), max(predicted + actual)]
    aim, guide = "The nearer the diagonal, the better.", "Perfect"
    if report.objective and (level := report.objective.params.get("level")):
        aim, guide = f"{level * 100:g}% of them should lie on or below the diagonal.", "Equal"
    return Chart(
        "Actual against predicted",
        f"A sample of {len(pairs)} rows. {aim}",
        f"R² is {as_metric(report.metrics['r2'], 'r2')}.",
        Axis("Predicted", "number"),
        Axis("Actual", "number"),
        [Series(ends, ends, guide, 0, "guide"), Series(predicted, actual, "Row", style="dots")],
    )


def _residuals(report: Report) -> Chart | None:
    if report.residuals is None or None in report.residuals.histogram["edges"]:
        return None
    histogram, percentiles = report.residuals.histogram, report.residuals.percentiles
    low, high = number(percentiles["5"]), number(percentiles["95"])
    summary = f"Nine in ten errors lie between {low} and {high}."
    return Chart(
        "Size of the errors",
        f"{summary} The outer bars also hold all that lie beyond.",
        summary,
        Axis("Actual minus predicted", "number"),
        Axis("Rows", "number"),
        [Series(histogram["edges"], histogram["weight"], style="bars")],
    )


def _learning_curve(report: Report) -> Chart | None:
    if not (curves := report.learning_curve):
        return None
    first = curves[0]
    return Chart(
        "Learning curve",
        "The error on held-out rows as trees are added."
        + (" Each line is a fold." if curves[1:] else ""),
        f"The first fold goes from {number(first.losses[0])} to {number(first.losses[-1])}.",
        Axis("Rounds", "number"),
        Axis(METRICS[first.metric].label, "number"),
        [Series(curve.rounds, curve.losses, style="thin") for curve in curves],
    )
