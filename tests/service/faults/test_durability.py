"""Acknowledged data has been flushed to disk, as a trace of the API's system calls shows."""

import re
import shutil
import subprocess

import pytest

from tests.api import CSV, ok, submit
from tests.servers import Server, until

pytestmark = pytest.mark.slow


def test_files_are_synced_before_their_row_and_the_row_before_the_reply(tmp_path):
    trace, data_dir = tmp_path / "trace", tmp_path / "data"
    calls = "trace=fsync,fdatasync,write,writev,sendto,sendmsg"
    launcher = ["strace", "-f", "--seccomp-bpf", "-y", "-e", calls, "-o", str(trace)]
    if not shutil.which("strace") or subprocess.run([*launcher, "true"]).returncode:
        pytest.skip("needs strace")
    with Server(data_dir, workers=0, launcher=launcher) as server:
        dataset_id = ok(server.client.post("/datasets", content=CSV), 201)["id"]
        submit(server.client, dataset_id=dataset_id)
        text = until(lambda: "HTTP/1.1 202" in (text := trace.read_text()) and text)

    events = re.findall(rf"sync\(\d+<{data_dir}/([^>]*)>|HTTP/1.1 (20[12])", text)
    order = [path or status for path, status in events]
    stored, folder = order.index("201"), f"storage/datasets/{dataset_id}"
    files = {f"{folder}/table.parquet", f"{folder}/source", folder, "storage/datasets", "storage"}
    commit = max(at for at, name in enumerate(order[:stored]) if name == "woodlot.db-wal")
    assert files <= set(order[:commit])
    assert "woodlot.db-wal" in order[stored : order.index("202")]
