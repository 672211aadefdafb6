"""What stops work on a Dask cluster. This one lives in the test's own process."""

from contextlib import closing

import pytest
from distributed import LocalCluster

from woodlot import __version__, cluster
from woodlot.hosts import HostLostError


@pytest.fixture(scope="module")
def address():
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    options |= {"scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **options) as running:
        yield running.scheduler_address


def test_a_worker_with_another_woodlot_is_refused(address, monkeypatch):
    monkeypatch.setattr(cluster, "version", lambda package: "0.0.1")
    refusal = pytest.raises(HostLostError, match=f"needs Woodlot 0.0.1, and has {__version__}")
    with closing(cluster.DaskCluster(address)) as hosts, refusal:
        list(hosts.map(abs, [-1]))


def test_a_connection_that_has_ended_counts_as_a_loss(address):
    with closing(cluster.DaskCluster(address)) as hosts:
        assert list(hosts.map(abs, [-1, -2])) == [1, 2]
    with pytest.raises(HostLostError, match="connection to the Dask scheduler"):
        list(hosts.map(abs, [-1]))
