"""Container conditions: an unknown user, a read-only install, and a CPU quota."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

import woodlot
from tests.api import ROWS, ok, trained
from tests.servers import TIMEOUT_SECONDS, Server, environment

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not psutil.LINUX, reason="imitates Linux containers"),
]

UNKNOWN_UID = 54321
"""A user with no account, and so no home folder."""

# The user may read every file, because Python itself may be installed in root's home.
AS_UNKNOWN_USER = [
    "setpriv",
    f"--reuid={UNKNOWN_UID}",
    f"--regid={UNKNOWN_UID}",
    "--clear-groups",
    "--inh-caps=+dac_read_search",
    "--ambient-caps=+dac_read_search",
]
WITHOUT_HOME = ["env", "-u", "HOME", "-u", "NUMBA_CACHE_DIR"]

ON_A_LARGE_HOST = """
import builtins, io, json, os

os.cpu_count = lambda: 48
os.sched_getaffinity = lambda pid: set(range(48))
QUOTA, exists, opened = "/sys/fs/cgroup/cpu.max", os.path.exists, open
os.path.exists = lambda path: path == QUOTA or exists(path)
builtins.open = lambda path, *args, **options: (
    io.StringIO("200000 100000") if path == QUOTA else opened(path, *args, **options)
)

import pyarrow, threadpoolctl
from woodlot_service.worker import runner

threadpoolctl.threadpool_limits(48)  # What the libraries choose on such a host.
pyarrow.set_cpu_count(48)
loaded = len(threadpoolctl.threadpool_info())
backend = runner.Backend(runner.Settings())
runner.warm_up()
pools = threadpoolctl.threadpool_info()
print(json.dumps({
    "job": backend.n_threads,
    "arrow": pyarrow.cpu_count(),
    "blas": sorted({pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}),
    "most": max(pool["num_threads"] for pool in pools),
    "loaded too late to be limited": len(pools) - loaded,
}))
"""


@pytest.fixture
def launcher():
    if os.getuid() != 0:
        pytest.skip("only root can become a user who does not own the install")
    return [*AS_UNKNOWN_USER, *WITHOUT_HOME]


def test_a_user_with_no_home_trains_on_a_read_only_install(launcher):
    compiled = os.environ.get("NUMBA_CACHE_DIR") or Path(woodlot.__file__).with_name("__pycache__")
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to others.
        volume = Path(name)
        shutil.copytree(compiled, volume / "kernels")
        for path in (volume, *volume.rglob("*")):
            os.chown(path, UNKNOWN_UID, UNKNOWN_UID)
        with Server(volume, launcher=[*launcher, f"NUMBA_CACHE_DIR={volume}/kernels"]) as server:
            assert server.process.uids().real == UNKNOWN_UID
            request = {"model_id": trained(server.client), "rows": ROWS}
            assert len(ok(server.client.post("/predict", json=request))["scores"]) == len(ROWS)


def test_kernels_run_with_nowhere_to_cache_them(launcher):
    script = "from woodlot.training import warm_up_prediction; warm_up_prediction(); print('ran')"
    command = [*launcher, sys.executable, "-c", script]
    assert subprocess.check_output(command, cwd="/", text=True, timeout=TIMEOUT_SECONDS) == "ran\n"


def test_a_quota_of_two_cpus_on_a_48_core_host_gives_two_threads(tmp_path):
    command = [sys.executable, "-c", ON_A_LARGE_HOST]
    threads = json.loads(subprocess.check_output(command, env=environment(tmp_path)))
    assert threads == {
        "job": 2,
        "arrow": 2,
        "blas": [2],
        "most": 2,
        "loaded too late to be limited": 0,
    }
