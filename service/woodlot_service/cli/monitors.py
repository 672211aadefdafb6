"""`woodlot monitors`: logs a model's predictions, reports on them, and retrains the model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from woodlot_service import vocabulary
from woodlot_service.cli import options
from woodlot_service.cli.jobs import follow_or_cancel
from woodlot_service.cli.metrics import MetricLabels, show_comparison
from woodlot_service.cli.options import (
    ALERTED,
    USAGE,
    ApiKey,
    AsJson,
    Limit,
    ListingGroup,
    ModelName,
    Name,
    Notes,
    Url,
    connected,
    newest,
    option,
    reading_fields,
    stop,
)
from woodlot_service.cli.output import (
    interval,
    local_time,
    number,
    section,
    show,
    show_fields,
    show_json,
    show_table,
    tell,
    warn,
)

if TYPE_CHECKING:
    from woodlot_service.client import Client, MonitorReport

app = typer.Typer(cls=ListingGroup, help="Watch a model's predictions, and retrain it.")

_MonitorId = Annotated[str, typer.Argument(metavar="MONITOR", help="The monitor's id.")]
_Monitor = Annotated[
    str, typer.Argument(metavar="MONITOR", help="Its id or name, or the alias that it follows.")
]
_From = Annotated[
    str | None, option("TIME", "Only rows scored since this date or time, in UTC.", "--from")
]
_To = Annotated[str | None, option("TIME", "Only rows scored up to this date or time.", "--to")]


@app.command("list")
def list_monitors(
    limit: Limit = 20, as_json: AsJson = False, url: Url = None, api_key: ApiKey = None
) -> None:
    """List monitors. This is the default."""
    with connected(url, api_key) as client:
        monitors = newest(client.monitors(), limit)
    header = ["Id", "Model", "Key", "Days kept", "Created", "Name"]
    rows = (
        [
            each.id,
            each.model_id,
            each.key,
            f"{each.keep_days:g}",
            local_time(each.created_at),
            each.name,
        ]
        for each in monitors
    )
    show_json(monitors) if as_json else show_table(header, rows)


@app.command()
def create(
    model: ModelName,
    key: Annotated[
        str | None, option("COLUMN", "The column that identifies a row. Outcomes need one.")
    ] = None,
    keep_days: Annotated[float | None, option("DAYS", "How long rows are kept.")] = None,
    name: Name = None,
    as_json: AsJson = False,
    url: Url = None,
    api_key: ApiKey = None,
) -> None:
    """Start logging the rows that a model or an alias scores, and print the monitor's id."""
    with connected(url, api_key) as client:
        monitor = client.create_monitor(model, key=key, keep_days=keep_days, name=name)
    warn(monitor.warnings)
    show_json(monitor) if as_json else show(monitor.id)


@app.command("show")
def show_monitor(
    monitor: _Monitor,
    start: _From = None,
    end: _To = None,
    window: Annotated[
        str | None, option("LENGTH", "Add a line for each window, such as 6h, 1d or 1w.")
    ] = None,
    model_id: Annotated[
        str | None, option("MODEL", "Describe this model's rows, and not the followed one's.")
    ] = None,
    as_json: AsJson = False,
    url: Url = None,
    api_key: ApiKey = None,
) -> None:
    """Show a monitor's alerts, drift and metrics."""
    with connected(url, api_key) as client:
        id = _id_of(client, monitor)
        report = client.monitor(id, start=start, end=end, window=window, model_id=model_id)
        warn(report.warnings)
        if as_json:
            show_json(report)
            return
        labels = MetricLabels(client)
    _show_alerts(report)
    _show_counts(report)
    _show_drift(report)
    _show_performance(report, labels)
    if window:
        _show_windows(report, labels)


@app.command()
def check(
    monitors: Annotated[
        list[str] | None, typer.Argument(metavar="[MONITOR]...", help="By default, all monitors.")
    ] = None,
    start: _From = None,
    end: _To = None,
    as_json: AsJson = False,
    url: Url = None,
    api_key: ApiKey = None,
) -> None:
    """Print any alerts, and then exit with 4. With none it prints nothing, which suits cron."""
    with connected(url, api_key) as client:
        ids = [_id_of(client, monitor) for monitor in monitors or ()]
        ids = ids or [monitor.id for monitor in client.monitors()]
        reports = (client.monitor(id, start=start, end=end) for id in ids)
        alerted = [report for report in reports if report.alerts]
    if as_json:
        show_json(alerted)
    else:
        for report in alerted:
            show(f"Monitor {report.id} ({report.name or report.model_id})")
            _show_alerts(report)
    if alerted:
        raise typer.Exit(ALERTED)


@app.command()
def outcomes(
    context: typer.Context,
    monitor: _Monitor,
    file: options.TableFile,
    as_json: AsJson = False,
    sheet: options.Sheet = None,
    delimiter: options.Delimiter = None,
    encoding: options.Encoding = None,
    header_row: options.HeaderRow = None,
    header_lines: options.HeaderLines = None,
    quotes: options.Quotes = None,
    keep_all_rows: options.KeepAllRows = None,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    missing: options.Missing = None,
    url: Url = None,
    api_key: ApiKey = None,
) -> None:
    """Send a table of the key and the target. A key's last outcome counts."""
    with connected(url, api_key) as client:
        receipt = client.send_outcomes(_id_of(client, monitor), file, **reading_fields(context))
    warn(receipt.warnings)
    if as_json:
        show_json(receipt)
        return
    names = "rows", "blank", "repeated", "matched", "unmatched"
    show_fields({vocabulary.title(name): f"{getattr(receipt, name):,}" for name in names})


@app.command()
def dataset(
    monitor: _Monitor,
    start: _From = None,
    end: _To = None,
    labelled_only: Annotated[
        bool, typer.Option("--labelled-only", help="Leave out the rows without an outcome.")
    ] = False,
    name: Name = None,
    output: Annotated[
        Path | None, option("FILE", "Also save it as CSV, xlsx or Parquet.", "--output", "-o")
    ] = None,
    as_json: AsJson = False,
    url: Url = None,
    api_key: ApiKey = None,
) -> None:
    """Store the logged rows, predictions and outcomes as a dataset, and print its id."""
    with connected(url, api_key) as client:
        id = _id_of(client, monitor)
        stored = client.store_log(id, start=start, end=end, labelled_only=labelled_only, name=name)
        # Every such dataset has `logged_column` once for each column that the monitor adds.
        warn(warning for warning in stored.warnings if warning.code != "logged_column")
        show_json(stored) if as_json else show(stored.id)
        if output:
            client.download_dataset(stored.id, output)
            tell(f"Wrote {output}")


@app.command()
def retrain(
    monitor: _Monitor,
    promote: Annotated[
        str | None, option("WHEN", "if_better moves the alias if the new model wins; or never.")
    ] = None,
    metric: Annotated[str | None, option("NAME", "The metric that decides.")] = None,
    start: _From = None,
    name: Name = None,
    notes: Notes = None,
    no_wait: options.NoWait = False,
    as_json: AsJson = False,
    url: Url = None,
    api_key: ApiKey = None,
) -> None:
    """Train the model again with the labelled rows, and compare the two. Ctrl-C cancels."""
    with connected(url, api_key) as client:
        id = _id_of(client, monitor)
        job = client.retrain(
            id, promote=promote, metric=metric, start=start, name=name, notes=notes, wait=False
        )
        if no_wait:
            warn(job.warnings)
            show_json(job) if as_json else show(job.id)
            return
        job = follow_or_cancel(client, job)
        if as_json:
            show_json(job)
            return
        show(f"Model {job.id}")
        show((job.promotion and job.promotion.reason) or "")
        show_comparison(client.metrics(job.id), MetricLabels(client))


@app.command()
def delete(id: _MonitorId, url: Url = None, api_key: ApiKey = None) -> None:
    """Delete a monitor, with its logged rows and outcomes."""
    with connected(url, api_key) as client:
        client.delete_monitor(id)
    tell(f"Deleted the monitor {id}")


def _id_of(client: "Client", monitor: str) -> str:
    """Text that names no monitor is left for the server to refuse."""
    ids = [each.id for each in client.monitors() if monitor in (each.id, each.name, each.model_id)]
    if len(ids) > 1 and monitor not in ids:
        stop(USAGE, f"{monitor!r} fits several monitors, so give one's id: {', '.join(ids)}")
    return ids[0] if len(ids) == 1 else monitor


def _show_alerts(report: "MonitorReport") -> None:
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
            "drifted" * each.drifted,
        ]
        for each in report.drift
    ]
    if scores := report.score_drift:
        distance = f"{scores.distance:.3f}"
        rows.append(["(model's output)", "", distance, "", "", "", "drifted" * scores.drifted])
    section("Drift: each column's distance from training, from 0 to 1")
    header = ["Column", "Importance", "Distance", "Missing", "In training", "Unseen", ""]
    show_table(header, rows, " >>>>>")


def _show_performance(report: "MonitorReport", labels: MetricLabels) -> None:
    estimate = report.estimate.metrics if report.estimate else {}
    if not (report.metrics or estimate):
        return
    training = report.training.metrics if report.training else {}
    section("Performance" + ": the estimate uses no outcomes" * bool(estimate))
    show_table(
        ["Metric", "Measured", "95% interval", "In training"] + ["Estimated"] * bool(estimate),
        (
            [
                labels.label(name),
                number(report.metrics.get(name)),
                interval(report.intervals.get(name)),
                number(training.get(name)),
            ]
            + [number(estimate.get(name))] * bool(estimate)
            for name in labels.main_among(report.headline, report.metrics or estimate)
            if name != "f_beta" or name in report.headline
        ),
        " >>>" + ">" * bool(estimate),
    )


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
