"""What a job may use: this machine's memory and disks, and for a large table the cluster."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from woodlot.hosts import HostResources, ThisMachine
from woodlot.training.placement import Resources
from woodlot_service.backend import Backend

if TYPE_CHECKING:
    from woodlot.cluster import DaskCluster


def local_resources(backend: Backend) -> Resources:
    machine = HostResources(backend.n_threads, backend.settings.scratch_folders())
    return Resources(ThisMachine(machine))


@contextmanager
def cluster_for(backend: Backend, n_rows: int) -> Iterator["DaskCluster | None"]:
    """None without a cluster, and for a table that is done before the cluster would have it."""
    settings = backend.settings
    if settings.dask_scheduler is None or n_rows < settings.dask_min_rows:
        yield None
        return
    from woodlot.cluster import DaskCluster

    with closing(DaskCluster(settings.dask_scheduler)) as cluster:
        yield cluster


def place_of_work(cluster: "DaskCluster | None", *, was_streamed: bool) -> str:
    """A finished job's `ran_in`."""
    if cluster is not None and cluster.was_used:
        return "cluster"
    return "disk" if was_streamed else "memory"
