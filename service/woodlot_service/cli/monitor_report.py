"""A monitor's report as text."""

from typing import TYPE_CHECKING

from woodlot_service import vocabulary
from woodlot_service.cli.metrics import MetricLabels
from woodlot_service.cli.output import interval, number, section, show, show_fields, show_table

if TYPE_CHECKING:
    from woodlot_service.client import MonitorReport


def show_monitor_report(report: "MonitorReport", labels: MetricLabels, *, by_window: bool) -> None:
    show_alerts(report)
    _show_counts(report)
    _show_drift(report)
    _show_performance(report, labels)
    if by_window:
        _show_windows(report, labels)


def show_alerts(report: "MonitorReport") -> None:
    show(vocabulary.monitor_verdict(report.model_dump(exclude={"windows"})))
    for alert in report.alerts:
        show(f"- {alert.message} [{alert.code}]")


def _show_counts(report: "MonitorReport") -> None:
    faults = {
        "Unmatched outcomes": report.outcomes.unmatched,
        "Without a key": report.without_key,
        "Not logged": report.lost,
    }
    show()
    show_fields(
        {
            "Monitor": report.id,
            "Name": report.name,
            "Follows": report.model_id,
            "Model": report.report_model_id,
            "Key": report.key,
            "Predictions": f"{report.predictions:,}",
            "Labelled": f"{report.labelled:,}",
            **{title: f"{count:,}" for title, count in faults.items() if count},
        }
    )


def _show_drift(report: "MonitorReport") -> None:
    if not report.drift:
        return
    rows = [
        [
            each.column,
            f"{each.importance:.1%}",
            f"{each.distance:.3f}",
            f"{each.missing_rate:.1%}",
            f"{each.training_missing_rate:.1%}",
            f"{each.unseen_rate:.1%}",
            "drifted" if each.drifted else "",
        ]
        for each in report.drift
    ]
    if scores := report.score_drift:
        distance = f"{scores.distance:.3f}"
        rows.append(
            ["(model's output)", "", distance, "", "", "", "drifted" if scores.drifted else ""]
        )
    section("Drift: each column's distance from training, from 0 to 1")
    header = ["Column", "Importance", "Distance", "Missing", "In training", "Unseen", ""]
    show_table(header, rows, " >>>>>")


def _show_performance(report: "MonitorReport", labels: MetricLabels) -> None:
    estimate = report.estimate.metrics if report.estimate else {}
    if not (report.metrics or estimate):
        return
    training = report.training.metrics if report.training else {}
    header = ["Metric", "Measured", "95% interval", "In training"]
    if estimate:
        header.append("Estimated")
    rows = (
        [
            labels.label(name),
            number(report.metrics.get(name)),
            interval(report.intervals.get(name)),
            number(training.get(name)),
            number(estimate.get(name)),
        ]
        for name in labels.main_among(report.headline, report.metrics or estimate)
        if name != "f_beta" or name in report.headline
    )
    section("Performance: the estimate uses no outcomes" if estimate else "Performance")
    show_table(header, (row[: len(header)] for row in rows), " " + ">" * (len(header) - 1))


def _show_windows(report: "MonitorReport", labels: MetricLabels) -> None:
    if not (report.windows and report.headline):
        return
    metric = report.headline[0]
    section("By window")
    show_table(
        [
            "From (UTC)",
            "Model",
            "Predictions",
            "Labelled",
            "Mean score",
            labels.label(metric),
            "95% interval",
        ],
        (
            [
                f"{each.start:%Y-%m-%d %H:%M:%S}",
                each.model_id,
                f"{each.predictions:,}",
                f"{each.labelled:,}",
                number(each.mean_score),
                number(each.metrics.get(metric)),
                interval(each.intervals.get(metric)),
            ]
            for each in report.windows
        ),
        "  >>>>>",
    )
