"""`woodlot jobs`"""

from typing import TYPE_CHECKING, Annotated

import typer

from woodlot_service.cli.connecting import INTERRUPTED, connected, stop
from woodlot_service.cli.options import ApiKey, AsJson, Limit, ListingGroup, Url, newest, option
from woodlot_service.cli.output import local_time, show_fields, show_json, show_table, warn
from woodlot_service.cli.progress import follow

if TYPE_CHECKING:
    from woodlot_service.client import Job

app = typer.Typer(cls=ListingGroup, help="List jobs, or show, await or cancel one.")

_JobId = Annotated[str, typer.Argument(metavar="JOB", help="The job's id.")]


@app.command("list")
def list_jobs(
    status: Annotated[
        str | None, option("STATUS", "queued, running, succeeded, failed or cancelled.", "--status")
    ] = None,
    limit: Limit = 20,
    as_json: AsJson = False,
    url: Url = None,
    api_key: ApiKey = None,
) -> None:
    """List jobs. This is the default."""
    with connected(url, api_key) as client:
        jobs = newest(client.jobs(status=status), limit)
    rows = ([job.id, job.kind, _state(job), local_time(job.created_at), job.name] for job in jobs)
    show_json(jobs) if as_json else show_table(["Id", "Kind", "Status", "Created", "Name"], rows)


@app.command()
def show(id: _JobId, as_json: AsJson = False, url: Url = None, api_key: ApiKey = None) -> None:
    """Show a job as it stands."""
    with connected(url, api_key) as client:
        job = client.job(id)
    warn(job.warnings)
    _show_job(job, as_json)


@app.command()
def wait(id: _JobId, as_json: AsJson = False, url: Url = None, api_key: ApiKey = None) -> None:
    """Follow a job to its end. Ctrl-C leaves it running."""
    with connected(url, api_key) as client:
        try:
            _show_job(follow(client, id), as_json)
        except KeyboardInterrupt:
            stop(INTERRUPTED, f"the job goes on; to stop it, run `woodlot jobs cancel {id}`")


@app.command()
def cancel(id: _JobId, as_json: AsJson = False, url: Url = None, api_key: ApiKey = None) -> None:
    """Stop a queued or running job."""
    with connected(url, api_key) as client:
        _show_job(client.cancel(id), as_json)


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
            "Result": job.result_dataset_id,
        }
    )


def _state(job: "Job") -> str:
    return f"running {job.progress:.0%}" if job.status == "running" else job.status
