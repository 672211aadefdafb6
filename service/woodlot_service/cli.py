"""The `woodlot` command. Each command imports what it needs, so that `--help` is instant."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from woodlot_service.errors import StartupError

app = typer.Typer(
    help="Train and serve tree ensembles. Settings come from WOODLOT_* environment variables.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8000,
    workers: Annotated[int, typer.Option(min=0, help="How many jobs run at once.")] = 1,
) -> None:
    """Start the API, with workers of its own."""
    from woodlot_service import startup

    with _explaining_failure():
        startup.serve(startup.read_settings(), host=host, port=port, workers=workers)


@app.command()
def worker(
    check: Annotated[
        bool, typer.Option("--check", help="Only tell whether a worker is alive on this host.")
    ] = False,
) -> None:
    """Run jobs from the queue, without an API."""
    from woodlot_service import startup

    with _explaining_failure():
        (startup.check_worker if check else startup.work)(startup.read_settings())


@app.command("compile")
def compile_kernels() -> None:
    """Compile the kernels now, so that no start has to."""
    from woodlot.training import warm_up

    warm_up(lambda step: typer.echo(f"Compiling: {step}"))


@contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except StartupError as error:
        typer.echo(f"woodlot: {error}", err=True)
        raise typer.Exit(1) from error
