"""The `woodlot` command. Each command imports what it needs, so that `--help` is instant."""

import io
import sys
from typing import Annotated

import typer

from woodlot_service.cli import evaluate, jobs, metrics, models, monitors, predict, service, train

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich's help shows every flag as if it took a value.
)
app.command()(train.train)
app.command()(predict.predict)
app.command()(metrics.metrics)
app.command()(evaluate.evaluate)
app.add_typer(jobs.app, name="jobs")
app.add_typer(models.app, name="models")
app.add_typer(monitors.app, name="monitors")
app.add_typer(service.app)


def _show_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        typer.echo(f"woodlot {version('woodlot')}")
        raise typer.Exit


@app.callback()
def woodlot(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Train and serve tree ensembles. Settings come from WOODLOT_* environment variables.

    train, predict, metrics, evaluate, jobs, models and monitors talk to a server, which
    `woodlot serve` starts.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows a pipe has a legacy code page, which lacks most characters.
        sys.stdout.reconfigure(errors="backslashreplace")
