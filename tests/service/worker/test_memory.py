"""By default, a job's memory limit is a part of what the container or machine allows."""

import re
import shutil

import psutil
import pyarrow as pa
import pytest

from tests.api import error_detail, finished, ok
from tests.io.formats import as_parquet
from tests.servers import Command, Server
from woodlot_service.worker.memory import memory_limit

GIGABYTE = 2**30


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"memory.max": GIGABYTE}, GIGABYTE),
        ("0::/pod/app", {"pod/app/memory.max": "max", "pod/memory.max": GIGABYTE}, GIGABYTE),
        ("4:memory:/docker/1f", {"memory/memory.limit_in_bytes": GIGABYTE}, GIGABYTE),
        ("4:cpu,memory:/\n0::/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, None),
        ("0::/", {"memory.max": "max"}, None),
    ],
    ids=["version 2", "a parent's limit", "version 1", "no limit in 1", "no limit in 2"],
)
def test_the_smallest_cgroup_limit_applies(tmp_path, membership, files, expected):
    files = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, value in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    assert memory_limit(tmp_path).n_bytes == (expected or psutil.virtual_memory().total)


def limited_to(megabytes):
    if shutil.which("prlimit") is None:
        pytest.skip("needs prlimit")
    return ["prlimit", f"--rss={megabytes * 2**20}"]


def train_forest(api):
    table = pa.table({f"x{n}": [n, 0] * 100_000 for n in range(1, 51)})
    form = {"target": "x1", "algorithm": "random_forest"}
    return api.post("/train", data=form, files={"file": as_parquet(table)})


def budget_in(message):
    return int(re.search(r"limit of (\d+) MB \(WOODLOT_JOB_MEMORY_MB\)", message)[1])


@pytest.mark.slow
def test_workers_of_serve_divide_the_memory_that_the_api_leaves(tmp_path):
    with Server(tmp_path, workers=2, launcher=limited_to(2000)) as server:
        detail = error_detail(train_forest(server.client), 422, "too_little_memory")
    assert budget_in(detail) == 2000 * (90 - 40) // 100 // 2


@pytest.mark.slow
def test_separately_started_workers_divide_the_memory_too(tmp_path):
    launcher = limited_to(1200)
    with (
        Server(tmp_path, workers=0) as server,
        Command(tmp_path, "worker", launcher=launcher) as first,
        Command(tmp_path, "worker", launcher=launcher) as second,
    ):
        for worker in (first, second):
            worker.until_logged("Worker ready")
        job = finished(server.client, ok(train_forest(server.client), 202)["id"])
    assert budget_in(job["error"]["message"]) == 1200 * 90 // 100 // 2
