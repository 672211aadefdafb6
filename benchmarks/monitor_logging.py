"""What it costs the API to log one-row predictions for a monitor."""

import time
from pathlib import Path

import httpx
import numpy as np
import psutil

from benchmarks import tables
from benchmarks.load import latencies
from benchmarks.server import post, serving
from benchmarks.serving import CLIENTS, one_row_bodies, store

_TURN_SECONDS = 3
_LAST_WRITE_SECONDS = 1.2


def overhead(folder: Path, threads: int, repeats: int) -> str:
    """The API's processor time for a one-row request, with and without a monitor"""
    frame, labels = tables.ADULT.read(folder)
    with serving(threads) as (api, process):
        data = store(api, frame, labels)
        keyed = frame.assign(customer=[f"C-{row:07}" for row in range(len(frame))])
        model_id, bodies = one_row_bodies(api, keyed, data)
        turns = []
        for _ in range(3 * repeats):
            plain = _microseconds_per_request(api, process, bodies)
            monitor = post(api, "/monitors", json={"model_id": model_id, "key": "customer"})
            turns.append((plain, _microseconds_per_request(api, process, bodies)))
            assert api.get("/monitors").json()["items"][0]["lost"] == 0
            api.delete(f"/monitors/{monitor['id']}").raise_for_status()
    plain, logged = np.median(turns, axis=0)
    cost = np.median([1 - without / with_log for without, with_log in turns])
    rows = [
        ("Without a monitor", "With one", "Throughput lost", "Target"),
        ("---",) * 4,
        (f"{plain:.0f} µs", f"{logged:.0f} µs", f"{cost:.1%}", "Under 10%"),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _microseconds_per_request(
    api: httpx.Client, process: psutil.Process, bodies: list[bytes]
) -> float:
    """The time of all the API's threads, until the last rows have been written."""
    before = sum(process.cpu_times()[:2])
    n_requests = len(latencies(api.base_url.port, bodies, _TURN_SECONDS, CLIENTS))
    time.sleep(_LAST_WRITE_SECONDS)
    return 1e6 * (sum(process.cpu_times()[:2]) - before) / n_requests
