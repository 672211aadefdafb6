"""What running jobs share: local resources, the Dask cluster, and storing a new dataset."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

from woodlot.base.warnings import WarningItem, unique_warnings
from woodlot.runtime.hosts import HostResources, ThisMachine
from woodlot.schema import profile_chunks
from woodlot.training.placement import Resources
from woodlot_service.backend import Backend
from woodlot_service.datasets.store import stored_table
from woodlot_service.jobs.queue import Success
from woodlot_service.storage.pending import assign_pending_to_job, pending_dataset
from woodlot_service.storage.tables import DatasetRecord, JobRecord, new_id

if TYPE_CHECKING:
    from woodlot.runtime.dask import DaskCluster


def local_resources(backend: Backend) -> Resources:
    machine = HostResources(backend.n_threads, backend.settings.scratch_folders())
    return Resources(ThisMachine(machine))


@contextmanager
def cluster_for(backend: Backend, n_rows: int) -> Iterator["DaskCluster | None"]:
    """Connect to the cluster. Yields None if there is none, or the table is too small for it."""
    settings = backend.settings
    if settings.dask_scheduler is None or n_rows < settings.dask_min_rows:
        yield None
        return
    from woodlot.runtime.dask import DaskCluster

    with closing(DaskCluster(settings.dask_scheduler)) as cluster:
        yield cluster


def ran_in(cluster: "DaskCluster | None", *, was_streamed: bool) -> str:
    """The value of `Job.ran_in` for a finished job."""
    if cluster is not None and cluster.was_used:
        return "cluster"
    return "disk" if was_streamed else "memory"


def stage_dataset(backend: Backend, job: JobRecord, write: Callable[[str], None]) -> DatasetRecord:
    """Call `write` with a new dataset id, and return the record that will publish the dataset."""
    record = DatasetRecord(id=new_id(), name=job.name)
    with pending_dataset(
        backend.database, backend.storage, record.id, backend.settings.lease_seconds
    ):
        write(record.id)
        with stored_table(backend, record.id) as table:
            record.rows, record.warnings = table.n_rows, unique_warnings(table.header.warnings)
            profiles = profile_chunks(table.header, table.chunks())
            record.columns = [profile.model_dump(mode="json") for profile in profiles]
        assign_pending_to_job(backend.database, record.id, job)
    return record


def success_with_dataset(
    job: JobRecord, dataset: DatasetRecord, warnings: Iterable[WarningItem], **details: Any
) -> Success:
    """The result of a job that produced a dataset."""
    details["result_dataset_id"] = dataset.id
    return Success([dataset], unique_warnings([*job.warnings, *warnings]), details)
