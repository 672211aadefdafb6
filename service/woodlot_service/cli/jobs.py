"""`woodlot jobs`, and the progress display that other commands use too."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from woodlot_service.cli.connection import with_client
from woodlot_service.cli.options import (
    INTERRUPTED,
    AsJson,
    Limit,
    ListingGroup,
    newest,
    option,
    stop,
)
from woodlot_service.cli.output import (
    local_time,
    printable,
    show_fields,
    show_json,
    show_table,
    tell,
    warn,
)

if TYPE_CHECKING:
    from woodlot_service.client import Client, Job, Notice

app = typer.Typer(cls=ListingGroup, help="List jobs, or show, await or cancel one.")

_QUEUED_SECONDS = 3
"""After this long in the queue, the user is told why the job has not started."""

_JobId = Annotated[str, typer.Argument(metavar="JOB", help="The job's id.")]


@app.command("list")
@with_client
def list_jobs(
    client: "Client",
    status: Annotated[
        str | None, option("STATUS", "queued, running, succeeded, failed or cancelled.", "--status")
    ] = None,
    limit: Limit = 20,
    as_json: AsJson = False,
) -> None:
    """List jobs. This is the default."""
    jobs = newest(client.jobs(status=status), limit)
    rows = ([job.id, job.kind, _state(job), local_time(job.created_at), job.name] for job in jobs)
    show_json(jobs) if as_json else show_table(["Id", "Kind", "Status", "Created", "Name"], rows)


@app.command()
@with_client
def show(client: "Client", id: _JobId, as_json: AsJson = False) -> None:
    """Show a job's current state."""
    job = client.job(id)
    warn(job.warnings)
    _show_job(job, as_json)


@app.command()
@with_client
def wait(client: "Client", id: _JobId, as_json: AsJson = False) -> None:
    """Follow a job to its end. Ctrl-C leaves it running."""
    try:
        _show_job(follow(client, id), as_json)
    except KeyboardInterrupt:
        stop(INTERRUPTED, f"the job goes on; to stop it, run `woodlot jobs cancel {id}`")


@app.command()
@with_client
def cancel(client: "Client", id: _JobId, as_json: AsJson = False) -> None:
    """Stop a queued or running job."""
    _show_job(client.cancel(id), as_json)


def follow(client: "Client", job_id: str) -> "Job":
    """Wait for a job to succeed, and show its progress and warnings on stderr."""
    warned: list[Notice] = []
    with progress_display(client) as show_progress:

        def update(job: "Job") -> None:
            show_progress(job)
            new = [warning for warning in job.warnings if warning not in warned]
            warn(new)
            warned.extend(new)

        return client.wait(job_id, on_progress=update)


def follow_or_cancel(client: "Client", job: "Job") -> "Job":
    try:
        tell(f"Job {job.id}")
        return follow(client, job.id)
    except KeyboardInterrupt:
        client.cancel(job.id)
        stop(INTERRUPTED, f"job {job.id} was cancelled")


@contextmanager
def progress_display(client: "Client") -> Iterator[Callable[["Job"], None]]:
    """Yield an `on_progress` that draws a bar on a terminal, and else prints each stage."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    on_terminal = sys.stderr.isatty()
    stage_column = TextColumn("{task.description}", markup=False)
    bar = Progress(
        *(BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), stage_column),
        console=Console(stderr=True),
        transient=True,
        disable=not on_terminal,
    )
    task, started = bar.add_task("", visible=False), 0.0
    last_stage, has_explained = "", False

    def update(job: "Job") -> None:
        nonlocal started, last_stage, has_explained
        started = started or time.monotonic()
        stage = job.stage or job.status
        bar.update(task, completed=100 * job.progress, description=printable(stage), visible=True)
        if not on_terminal and stage != last_stage:
            tell(f"{job.progress:4.0%} {stage}")
        last_stage = stage
        is_overdue = job.status == "queued" and time.monotonic() - started > _QUEUED_SECONDS
        if is_overdue and not has_explained:
            tell(_why_queued(client))
            has_explained = True

    with bar:
        yield update


def _show_job(job: "Job", as_json: bool) -> None:
    if as_json:
        show_json(job)
        return
    show_fields(
        {
            "Job": job.id,
            "Kind": job.kind,
            "Name": job.name,
            "Status": _state(job),
            "Stage": job.stage,
            "Error": job.error and job.error.message,
            "Created": local_time(job.created_at),
            "Finished": local_time(job.finished_at),
            "Dataset": job.dataset_id,
            "Model": job.model_id,
            "Against": job.against_model_id,
            "Monitor": job.monitor_id,
            "Result": job.result_dataset_id,
            "Promotion": job.promotion and job.promotion.reason,
        }
    )


def _state(job: "Job") -> str:
    return f"running {job.progress:.0%}" if job.status == "running" else job.status


def _why_queued(client: "Client") -> str:
    if any(client.jobs(status="running")):
        return "The workers are busy with other jobs, which `woodlot jobs` lists. Waiting."
    return (
        "No worker has taken the job yet. On its first start a worker compiles for a minute or "
        "so; if none is running, start `woodlot worker` on the server's machine. Waiting."
    )
