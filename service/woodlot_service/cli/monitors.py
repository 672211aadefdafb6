"""`woodlot monitors`: logs a model's predictions, reports on them, and retrains the model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from woodlot_service import vocabulary
from woodlot_service.cli.connection import with_client
from woodlot_service.cli.jobs import follow_or_cancel
from woodlot_service.cli.metrics import MetricLabels, show_comparison
from woodlot_service.cli.monitor_report import show_alerts, show_monitor_report
from woodlot_service.cli.options import (
    ALERTED,
    USAGE,
    AsJson,
    Limit,
    ListingGroup,
    ModelName,
    Name,
    Notes,
    NoWait,
    TableFile,
    newest,
    option,
    stop,
)
from woodlot_service.cli.output import (
    local_time,
    show,
    show_fields,
    show_json,
    show_table,
    tell,
    warn,
)

if TYPE_CHECKING:
    from woodlot_service.client import Client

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
@with_client
def list_monitors(client: "Client", limit: Limit = 20, as_json: AsJson = False) -> None:
    """List monitors. This is the default."""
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
@with_client
def create(
    client: "Client",
    model: ModelName,
    key: Annotated[
        str | None, option("COLUMN", "The column that identifies a row. Outcomes need one.")
    ] = None,
    keep_days: Annotated[float | None, option("DAYS", "How long rows are kept.")] = None,
    name: Name = None,
    as_json: AsJson = False,
) -> None:
    """Start logging the rows that a model or an alias scores, and print the monitor's id."""
    monitor = client.create_monitor(model, key=key, keep_days=keep_days, name=name)
    warn(monitor.warnings)
    show_json(monitor) if as_json else show(monitor.id)


@app.command("show")
@with_client
def show_monitor(
    client: "Client",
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
) -> None:
    """Show a monitor's alerts, drift and metrics."""
    id = _id_of(client, monitor)
    report = client.monitor(id, start=start, end=end, window=window, model_id=model_id)
    warn(report.warnings)
    if as_json:
        show_json(report)
        return
    show_monitor_report(report, MetricLabels(client), by_window=bool(window))


@app.command()
@with_client
def check(
    client: "Client",
    monitors: Annotated[
        list[str] | None, typer.Argument(metavar="[MONITOR]...", help="By default, all monitors.")
    ] = None,
    start: _From = None,
    end: _To = None,
    as_json: AsJson = False,
) -> None:
    """Print any alerts, and then exit with 4. With none it prints nothing, which suits cron."""
    ids = [_id_of(client, monitor) for monitor in monitors or ()]
    ids = ids or [monitor.id for monitor in client.monitors()]
    reports = (client.monitor(id, start=start, end=end) for id in ids)
    alerted = [report for report in reports if report.alerts]
    if as_json:
        show_json(alerted)
    else:
        for report in alerted:
            show(f"Monitor {report.id} ({report.name or report.model_id})")
            show_alerts(report)
    if alerted:
        raise typer.Exit(ALERTED)


@app.command()
@with_client
def outcomes(
    client: "Client",
    reading: dict[str, Any],
    monitor: _Monitor,
    file: TableFile,
    resent: Annotated[
        bool | None,
        typer.Option(
            "--resent/--no-resent",
            help="Whether the unchanged outcome of a key that was scored again is the old one. "
            "By default this is judged from the whole table.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Send a table of the key and the target. Each outcome labels its key's latest prediction."""
    receipt = client.send_outcomes(_id_of(client, monitor), file, resent=resent, **reading)
    warn(receipt.warnings)
    if as_json:
        show_json(receipt)
        return
    names = "rows", "blank", "repeated", "matched", "unmatched"
    show_fields({vocabulary.title(name): f"{getattr(receipt, name):,}" for name in names})


@app.command()
@with_client
def dataset(
    client: "Client",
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
) -> None:
    """Store the logged rows, predictions and outcomes as a dataset, and print its id."""
    id = _id_of(client, monitor)
    stored = client.store_log(id, start=start, end=end, labelled_only=labelled_only, name=name)
    # Every such dataset has `logged_column` once for each column that the monitor adds.
    warn(warning for warning in stored.warnings if warning.code != "logged_column")
    show_json(stored) if as_json else show(stored.id)
    if output:
        client.download_dataset(stored.id, output)
        tell(f"Wrote {output}")


@app.command()
@with_client
def retrain(
    client: "Client",
    monitor: _Monitor,
    promote: Annotated[
        str | None, option("WHEN", "if_better moves the alias if the new model wins; or never.")
    ] = None,
    metric: Annotated[str | None, option("NAME", "The metric that decides.")] = None,
    start: _From = None,
    name: Name = None,
    notes: Notes = None,
    no_wait: NoWait = False,
    as_json: AsJson = False,
) -> None:
    """Train the model again with the labelled rows, and compare the two. Ctrl-C cancels."""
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
@with_client
def delete(client: "Client", id: _MonitorId) -> None:
    """Delete a monitor, with its logged rows and outcomes."""
    client.delete_monitor(id)
    tell(f"Deleted the monitor {id}")


def _id_of(client: "Client", monitor: str) -> str:
    """Text that names no monitor is left for the server to refuse."""
    ids = [each.id for each in client.monitors() if monitor in (each.id, each.name, each.model_id)]
    if len(ids) > 1 and monitor not in ids:
        stop(USAGE, f"{monitor!r} fits several monitors, so give one's id: {', '.join(ids)}")
    return ids[0] if len(ids) == 1 else monitor
