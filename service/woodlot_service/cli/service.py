"""The commands that run and maintain a service."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from woodlot_service.errors import StartupError

app = typer.Typer()


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8000,
    workers: Annotated[int, typer.Option(min=0, help="How many jobs run at once.")] = 1,
) -> None:
    """Start the API, with workers of its own."""
    with _explaining_failure():
        from woodlot_service import startup

        startup.serve(startup.read_settings(), host=host, port=port, workers=workers)


@app.command()
def worker(
    check: Annotated[
        bool, typer.Option("--check", help="Only tell whether a worker is alive on this host.")
    ] = False,
) -> None:
    """Run jobs from the queue, without an API."""
    with _explaining_failure():
        from woodlot_service import startup

        (startup.check_worker if check else startup.work)(startup.read_settings())


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The zip file to create.")],
) -> None:
    """Copy the database and the datasets into one file. The service can keep running."""
    with _explaining_failure():
        from woodlot_service import startup
        from woodlot_service.backup import back_up

        count = back_up(startup.read_settings(), file)
    typer.echo(f"Saved the database and {count} dataset(s) in {file}")


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file from `woodlot backup`.")],
) -> None:
    """Check a backup and unpack it into an empty data directory."""
    with _explaining_failure():
        from woodlot_service import startup
        from woodlot_service.backup import restore

        count = restore(startup.read_settings(), file)
    typer.echo(f"Restored the database and {count} dataset(s) from {file}")


@app.command("compile")
def compile_kernels() -> None:
    """Compile the kernels now, so that the first start is fast."""
    from woodlot.training import warm_up

    warm_up(lambda step: typer.echo(f"Compiling: {step}"))


@contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        if importlib.util.find_spec("fcntl") is None:  # The service's file locks need it.
            raise StartupError(
                "the service needs Linux, macOS or Docker; on this system, use the library, "
                "or set WOODLOT_URL to a server elsewhere"
            )
        yield
    except StartupError as error:
        typer.echo(f"woodlot: {error}", err=True)
        raise typer.Exit(1) from error
