"""Paused, lost and mismatched workers, on a Dask cluster inside the test's own process."""

import threading
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from distributed import Client, LocalCluster, get_worker
from distributed.core import Status

import woodlot
from tests.explain.models import ROWS, fitted
from tests.learners.factories import make
from tests.servers import free_port, until
from woodlot import __version__
from woodlot.base.context import FitContext
from woodlot.batch.predict import ScoringRequest, plan_scoring, score_table
from woodlot.estimator import encode_training_set
from woodlot.io import StoredTable, read_rows, write_parquet
from woodlot.runtime import dask as cluster
from woodlot.runtime.hosts import HostLostError, HostsUnavailableError
from woodlot.schema import ReadOptions, infer_table


def local_cluster(n_workers):
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    # Without a memory limit, a worker stays paused or running as a test sets it.
    options |= {"scheduler_kwargs": {"dashboard": False}, "memory_limit": 0}
    return LocalCluster(n_workers=n_workers, threads_per_worker=1, processes=False, **options)


@pytest.fixture(scope="module")
def address():
    with local_cluster(2) as running:
        yield running.scheduler_address


@pytest.fixture
def hosts(address):
    with closing(cluster.DaskCluster(address)) as connected:
        yield connected


@pytest.fixture
def pause(address):
    """`pause(count)` pauses the first workers, resumes the rest, and returns the paused ones."""

    def pause(count):
        workers = sorted(client.nthreads())
        for at, worker in enumerate(workers):
            client.run(
                set_status, Status.paused if at < count else Status.running, workers=[worker]
            )
        until(lambda: sorted(client.sync(client.scheduler.ncores_running)) == workers[count:])
        return workers[:count]

    with Client(address, set_as_default=False) as client:
        yield pause
        pause(0)


def set_status(status, dask_worker):
    dask_worker.status = status


def with_worker(items, resources=None):
    return items, get_worker().address


def its_items(actor):
    return actor[0]


def pausing_own_worker(item):
    if item == 0:
        worker, paused = get_worker(), threading.Event()
        worker.loop.add_callback(lambda: (set_status(Status.paused, worker), paused.set()))
        paused.wait()
    return item


def lacking_storage(item):
    raise FileNotFoundError("no such dataset")


def test_a_paused_worker_is_given_no_work(hosts, pause):
    (paused,) = pause(1)

    items, workers = zip(*hosts.map(with_worker, range(9)), strict=True)

    assert (items, paused in workers) == (tuple(range(9)), False)
    assert hosts.start_actors(with_worker, range(4))(its_items) == [range(4)]


def test_tasks_leave_a_worker_that_pauses(hosts, pause):
    assert list(hosts.map(pausing_own_worker, range(20))) == list(range(20))


def test_an_actor_starts_elsewhere_if_its_worker_has_just_paused(hosts, pause, monkeypatch):
    both = hosts._checked_workers()
    monkeypatch.setattr(hosts, "_checked_workers", lambda: both)
    pause(1)

    assert hosts.start_actors(with_worker, range(4))(its_items) == [range(2), range(2, 4)]


def test_actors_answer_while_their_workers_are_paused(hosts, pause):
    ask = hosts.start_actors(with_worker, range(4))
    pause(2)

    assert ask(its_items) == [range(2), range(2, 4)]


def test_a_cluster_that_is_paused_or_unreachable_is_unavailable(hosts, pause, monkeypatch):
    list(hosts.map(abs, [-1]))
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.3)
    pause(2)

    with pytest.raises(HostsUnavailableError, match="all are paused"):
        list(hosts.map(abs, [-1]))
    with pytest.raises(HostsUnavailableError, match="cannot be reached"):
        list(cluster.DaskCluster(f"tcp://127.0.0.1:{free_port()}").map(abs, [-1]))


def test_work_that_pauses_every_worker_is_a_lost_host(hosts, pause, monkeypatch):
    pause(1)
    list(hosts.map(abs, [-1]))
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.3)

    with pytest.raises(HostLostError, match="paused or left during the job") as raised:
        list(hosts.map(pausing_own_worker, range(3)))
    assert raised.type is HostLostError


def test_a_task_that_fails_is_a_lost_host_and_not_an_unavailable_cluster(hosts):
    with pytest.raises(HostLostError, match="no such dataset") as raised:
        list(hosts.map(lacking_storage, [0]))
    assert raised.type is HostLostError


@pytest.mark.parametrize("kind", [woodlot.RandomForestRegressor, woodlot.BaggingRegressor])
def test_an_ensemble_out_of_time_keeps_its_first_members(hosts, kind):
    X = np.random.default_rng(0).normal(size=(200, 3))
    stopped, one = (kind(n_estimators=count, oob_score=True) for count in (100_000, 1))
    data, context = encode_training_set(one, X, X[:, 0], classify=False), FitContext(deadline=0)

    model = stopped._fit_encoded(data, replace(context, cluster=hosts))

    assert np.array_equal(model.predict(X), one._fit_encoded(data, FitContext()).predict(X))
    assert stopped.oob_score_ == one.oob_score_
    assert "time_limit_reached" in [each["code"] for each in context.warnings]


def test_a_worker_with_another_woodlot_is_refused(address, monkeypatch):
    monkeypatch.setattr(cluster, "version", lambda package: "0.0.1")
    refusal = pytest.raises(HostLostError, match=f"needs Woodlot 0.0.1, and has {__version__}")
    with closing(cluster.DaskCluster(address)) as hosts, refusal as raised:
        list(hosts.map(abs, [-1]))
    assert raised.type is HostLostError


def test_a_connection_that_has_ended_makes_the_cluster_unavailable(address):
    with closing(cluster.DaskCluster(address)) as hosts:
        assert list(hosts.map(abs, [-1, -2])) == [1, 2]
    with pytest.raises(HostsUnavailableError, match="connection to the Dask scheduler"):
        list(hosts.map(abs, [-1]))


def test_a_cluster_explains_a_table_as_this_machine_does(hosts, tmp_path):
    model = fitted(make("AdaBoostRegressor", 3), "regression")
    write_parquet([infer_table(read_rows(ROWS[:100]), ReadOptions())], tmp_path / "table")
    request = ScoringRequest(reasons=2, explain=True)
    plan = plan_scoring(request, model, StoredTable(tmp_path / "table"), None)
    progress = []
    on_cluster = FitContext(cluster=hosts, on_progress=lambda done, _: progress.append(done))

    (here,), (there,) = (score_table(plan, None, None, each) for each in (FitContext(), on_cluster))

    assert hosts.was_used
    assert there.data.equals(here.data)
    assert 0 < progress[0] < progress[1] < progress[-1] == 1
