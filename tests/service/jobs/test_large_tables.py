"""A table past a job's memory, through the service: from disk, and on a real Dask cluster."""

import io
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed.core import Status

from tests.api import CSV, error_detail, finished, ok, run_job, until_job
from tests.clusters import Cluster
from tests.servers import Command, Server

pytestmark = pytest.mark.slow

N_ROWS, BUDGET_MB = 1_200_000, 800
BOOSTING = {"target": "y", "algorithm": "extreme_boosting", "params": {"n_estimators": 12}}


def large_table():
    random = np.random.default_rng(0)
    cells = random.integers(20, size=(14, N_ROWS), dtype=np.int8)
    columns = {f"x{at}": column for at, column in enumerate(cells)}
    labels = cells[0] + cells[1] + random.normal(0, 5, N_ROWS) > 24
    pq.write_table(pa.table(columns | {"y": labels}), file := io.BytesIO())
    return file.getvalue()


def score(api, model_id, dataset_id):
    job = run_job(api, "/batch-predictions", model_id=model_id, dataset_id=dataset_id)
    download = api.get(job["links"]["download"], params={"format": "parquet"})
    return job["ran_in"], pq.read_table(io.BytesIO(download.content))


def archive(api, job):
    return api.get(f"/models/{job['id']}/download").content


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("scaling"), workers=0, job_memory_mb=BUDGET_MB) as running:
        yield running
        assert "Traceback" not in running.log, running.log


@pytest.fixture(scope="module")
def api(server):
    return server.client


@pytest.fixture(scope="module")
def large(api):
    return {"dataset_id": ok(api.post("/datasets", content=large_table()), 201)["id"]}


@pytest.fixture(scope="module")
def from_disk(server, api, large, tmp_path_factory):
    folders = [tmp_path_factory.mktemp("scratch") for _ in range(2)]
    settings = {"job_memory_mb": BUDGET_MB, "scratch_dirs": ",".join(map(str, folders))}
    with Command(server.data_dir, "worker", **settings) as worker:
        job = run_job(api, "/train", **BOOSTING | large)
        scored = score(api, job["id"], **large)
        assert worker.terminate() == 0
    return SimpleNamespace(job=job, scored=scored, folders=folders)


@pytest.fixture(scope="module")
def cluster(server, from_disk, tmp_path_factory):
    with (
        Cluster(tmp_path_factory.mktemp("dask")) as running,
        Command(server.data_dir, "worker", dask_scheduler=running.address) as worker,
    ):
        running.add_workers(2)
        yield running
        assert "Traceback" not in worker.log, worker.log


def test_a_table_past_the_budget_is_trained_on_and_scored_from_disk(api, from_disk):
    place, scored = from_disk.scored

    assert (from_disk.job["ran_in"], place, scored.num_rows) == ("disk", "disk", N_ROWS)
    assert ok(api.get(f"/metrics/{from_disk.job['id']}"))["metrics"]["roc_auc"] > 0.88
    assert not [file for folder in from_disk.folders for file in folder.iterdir()]


def test_what_needs_more_than_the_budget_is_rejected_at_once(api, large):
    folds = {"validation": {"method": "kfold", "repeats": 10}}

    detail = error_detail(
        api.post("/train", json=BOOSTING | large | folds), 422, "too_little_memory"
    )

    assert f"limit of {BUDGET_MB} MB (WOODLOT_JOB_MEMORY_MB); validate by a holdout" in detail


def test_a_cluster_scores_the_same_and_leaves_small_tables_alone(api, large, from_disk, cluster):
    place, scored = score(api, from_disk.job["id"], **large)

    assert place == "cluster"
    assert scored.equals(from_disk.scored[1])
    small = {"dataset_id": ok(api.post("/datasets", content=CSV), 201)["id"], "target": "left"}
    assert run_job(api, "/train", **BOOSTING | small)["ran_in"] == "memory"


def test_a_job_runs_while_one_dask_worker_is_paused(api, large, from_disk, cluster):
    def set_paused(is_paused, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = False  # Or it would resume by itself.
        dask_worker.status = Status.paused if is_paused else Status.running

    with cluster.client() as client:
        first = min(client.nthreads())
        client.run(set_paused, True, workers=[first])
        job = run_job(api, "/train", **BOOSTING | large)
        client.run(set_paused, False, workers=[first])

    assert (job["attempts"], job["ran_in"]) == (1, "cluster")
    assert archive(api, job) == archive(api, from_disk.job)


def test_losing_a_dask_worker_ends_in_a_retry_and_the_same_model(api, large, from_disk, cluster):
    job_id = ok(api.post("/train", json=BOOSTING | large), 202)["id"]
    until_job(api, job_id, lambda job: job["progress"] > 0)
    cluster.kill_a_worker()

    job = finished(api, job_id)
    assert (job["status"], job["attempts"], job["ran_in"]) == ("succeeded", 2, "cluster")
    assert archive(api, job) == archive(api, from_disk.job)
