"""Follows a job on stderr: with a bar on a terminal, and otherwise with a line for each stage."""

import sys
import time
from typing import TYPE_CHECKING

from woodlot_service.cli.output import printable, tell, warn

if TYPE_CHECKING:
    from woodlot_service.client import Client, Job, Notice

_QUEUED_SECONDS = 3


def follow(client: "Client", job_id: str) -> "Job":
    """Wait for a job to succeed, and show each of its warnings as it appears."""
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
    task, started = bar.add_task(""), time.monotonic()
    warned: list[Notice] = []
    last_stage, has_explained = "", False

    def update(job: "Job") -> None:
        nonlocal last_stage, has_explained
        stage = job.stage or job.status
        bar.update(task, completed=100 * job.progress, description=printable(stage))
        if not on_terminal and stage != last_stage:
            tell(f"{job.progress:4.0%} {stage}")
        last_stage = stage
        new = [warning for warning in job.warnings if warning not in warned]
        warn(new)
        warned.extend(new)
        is_overdue = job.status == "queued" and time.monotonic() - started > _QUEUED_SECONDS
        if is_overdue and not has_explained:
            tell(_why_queued(client))
            has_explained = True

    with bar:
        return client.wait(job_id, on_progress=update)


def _why_queued(client: "Client") -> str:
    if any(client.jobs(status="running")):
        return "The workers are busy with other jobs, which `woodlot jobs` lists. Waiting."
    return (
        "No worker has taken the job yet. On its first start a worker compiles for a minute or "
        "so; if none is running, start `woodlot worker` on the server's machine. Waiting."
    )
