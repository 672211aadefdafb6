"""Times a what-if through the report's route, on a server of its own."""

import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpx
import numpy as np
import pyarrow as pa
from pyarrow import csv
from scipy.special import expit

_ROWS = 1_000_000
_PATIENCE = 300


def what_if(threads: int, repeats: int) -> str:
    """A binary report on 1,000,000 held-out rows, recomputed for a new beta"""
    lines = ["| Report | Median time | Size |", "|---|---|---|"]
    with _server(threads) as api:
        small, large = (_post(api, "/datasets", content=_table(n))["id"] for n in (20_000, _ROWS))
        request = {"dataset_id": small, "target": "y", "algorithm": "extreme_boosting"}
        model = _post(api, f"/train?wait={_PATIENCE}", json=request)["id"]
        for title, slices in {"Plain": [], "With a slice of 5 subgroups": ["x0"]}.items():
            pair = {"model_id": model, "dataset_id": large, "slices": slices}
            report = _post(api, f"/evaluations?wait={_PATIENCE}", json=pair)["id"]
            replies = [
                api.get(f"/metrics/{report}", params={"beta": 2 + index}).raise_for_status()
                for index in range(repeats)
            ]
            seconds = statistics.median(reply.elapsed.total_seconds() for reply in replies)
            lines.append(f"| {title} | {seconds:.2f} s | {len(replies[0].content) / 1000:.0f} kB |")
    return "\n".join(lines)


def _table(rows: int) -> bytes:
    random = np.random.default_rng(rows)
    values = random.normal(size=(6, rows)).round(3)
    labels = random.random(rows) < expit(values.sum(axis=0) - 4)
    sink = pa.BufferOutputStream()
    csv.write_csv(pa.table({f"x{i}": x for i, x in enumerate(values)} | {"y": labels}), sink)
    return bytes(sink.getvalue())


def _post(api: httpx.Client, path: str, **body: Any) -> Any:
    return api.post(path, **body).raise_for_status().json()


@contextmanager
def _server(threads: int) -> Iterator[httpx.Client]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    inherited = {name: text for name, text in os.environ.items() if not name.startswith("WOODLOT_")}
    with (
        tempfile.TemporaryDirectory() as folder,
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}", timeout=_PATIENCE, trust_env=False
        ) as api,
        subprocess.Popen(
            [sys.executable, "-m", "woodlot_service", "serve", "--port", str(port)],
            env=inherited | {"WOODLOT_DATA_DIR": folder, "WOODLOT_THREADS": str(threads)},
            stderr=subprocess.DEVNULL,
        ) as process,
    ):
        try:
            while process.poll() is None:
                with suppress(httpx.ConnectError):
                    api.get("/health")
                    break
                time.sleep(0.1)
            yield api
        finally:
            process.terminate()
