"""Starts a server for a benchmark, with default settings and an empty data folder."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpx
import psutil
import pyarrow as pa
from pyarrow import csv

TIMEOUT_SECONDS = 300


Server = tuple[httpx.Client, psutil.Process]


@contextmanager
def serving(threads: int, *arguments: str, **environment: str) -> Iterator[Server]:
    """Run the service, and yield a client and the API's process."""
    with tempfile.TemporaryDirectory() as folder:
        environment = {"WOODLOT_DATA_DIR": folder, "WOODLOT_THREADS": str(threads)} | environment
        with running(["woodlot_service", "serve", *arguments], **environment) as server:
            yield server


@contextmanager
def running(command: list[str], **environment: str) -> Iterator[Server]:
    """Run any module that takes `--port`, and yield once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    inherited = {name: text for name, text in os.environ.items() if not name.startswith("WOODLOT_")}
    with (
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}", timeout=TIMEOUT_SECONDS, trust_env=False
        ) as api,
        subprocess.Popen(
            [sys.executable, "-m", *command, "--port", str(port)],
            env=inherited | environment,
            stderr=subprocess.DEVNULL,
        ) as process,
    ):
        try:
            while process.poll() is None:
                with suppress(httpx.ConnectError):
                    api.get("/health")
                    break
                time.sleep(0.05)
            yield api, psutil.Process(process.pid)
        finally:
            process.terminate()


def post(api: httpx.Client, path: str, **body: Any) -> Any:
    return api.post(path, **body).raise_for_status().json()


def as_csv(columns: dict[str, Any]) -> bytes:
    sink = pa.BufferOutputStream()
    csv.write_csv(pa.table(columns), sink)
    return bytes(sink.getvalue())
