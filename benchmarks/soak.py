"""One-row predictions beside every kind of large request, with the service under a memory cap."""

import json
import resource
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing import get_context

import httpx
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.load import latencies
from benchmarks.server import TIMEOUT_SECONDS, as_csv, post, serving

CAP_BYTES = 4 * 2**30
_N_ROWS, _N_COLUMNS = 1_000_000, 20
_SECONDS_PER_REPEAT, _PAUSE_SECONDS = 60, 0.005


def under_cap(threads: int, repeats: int) -> str:
    """Large uploads, pages, predictions, explanations and training at once, under 4 GB"""
    usual = resource.getrlimit(resource.RLIMIT_RSS)
    resource.setrlimit(resource.RLIMIT_RSS, (CAP_BYTES, usual[1]))  # The service reads this.
    try:
        with serving(threads) as (api, process), _Watchdog(process) as memory:
            return _soak(api, memory, repeats * _SECONDS_PER_REPEAT)
    finally:
        resource.setrlimit(resource.RLIMIT_RSS, usual)


class _Watchdog(threading.Thread):
    """Kills the service at the cap, as a container would. Shared pages count once."""

    def __init__(self, api: psutil.Process) -> None:
        super().__init__(daemon=True)
        self._api, self._done = api, threading.Event()
        self.peak_of_api = self.peak_of_all = 0

    def __enter__(self) -> "_Watchdog":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self.join()

    def run(self) -> None:
        while not self._done.wait(0.1):
            with suppress(psutil.NoSuchProcess):
                processes = [self._api, *self._api.children(recursive=True)]
                usage = [each.memory_info() for each in processes]
                total = sum(each.rss - each.shared for each in usage)
                self.peak_of_all = max(self.peak_of_all, total + max(u.shared for u in usage))
                self.peak_of_api = max(self.peak_of_api, usage[0].rss)
                for each in processes if self.peak_of_all > CAP_BYTES else ():
                    each.kill()


def _soak(api: httpx.Client, memory: _Watchdog, seconds: float) -> str:
    one_row, requests = _prepare(api)
    # Latency is measured in a separate process, so that the other clients' threads add none.
    with ProcessPoolExecutor(1, get_context("spawn")) as stopwatch:
        measure = partial(stopwatch.submit, latencies, api.base_url.port, [one_row])
        measure(5, 1, _PAUSE_SECONDS).result()
        idle = measure(20, 1, _PAUSE_SECONDS).result()
        end = time.monotonic() + seconds
        with ThreadPoolExecutor(len(requests)) as pool:
            clients = [(name, pool.submit(_repeat, send, end)) for name, send in requests]
            loaded = measure(seconds, 1, _PAUSE_SECONDS).result()
    results: dict[str, list[tuple[str, float]]] = {}
    for name, client in clients:
        results.setdefault(name, []).extend(client.result())

    before, during = (np.percentile(times, 99) for times in (idle, loaded))
    results["One row, idle"] = [("200", each) for each in idle]
    name = f"One row, meanwhile: **{during / before:.1f}x** the p99"
    results[name] = [("200", each) for each in loaded]
    lines = ["| Request | Outcomes | Median | p99 | Slowest |", "|---|---|---|---|---|"]
    for name, found in results.items():
        outcomes, times = zip(*found, strict=True)
        counts = ", ".join(f"{outcome}: {n:,}" for outcome, n in Counter(outcomes).items())
        spread = " | ".join(map(_duration, np.percentile(times, [50, 99, 100])))
        lines.append(f"| {name} | {counts} | {spread} |")
    for name, peak in [("the API", memory.peak_of_api), ("all processes", memory.peak_of_all)]:
        lines.append(f"| Peak memory of {name} | {peak / 2**20:,.0f} MB | | | |")
    return "\n".join(lines)


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def _repeat(send: Callable[[], object], end: float) -> list[tuple[str, float]]:
    found = []
    while (started := time.monotonic()) < end:
        outcome = send()
        found.append((str(outcome), time.monotonic() - started))
        time.sleep(2 if outcome == 429 else 0.5)
    return found


def _prepare(api: httpx.Client) -> tuple[bytes, list[tuple[str, Callable[[], object]]]]:
    """A one-row request, and a named request for each of the other clients."""
    random = np.random.default_rng(0)
    columns = {f"x{at}": random.normal(size=_N_ROWS).round(4) for at in range(_N_COLUMNS)}
    columns["y"] = columns["x0"] * columns["x1"] + random.normal(size=_N_ROWS) > 1
    table, large = pa.table(columns), as_csv(columns)
    small = as_csv({name: cells[:300] for name, cells in columns.items()})
    wide = pa.BufferOutputStream()
    pq.write_table(pa.table({f"x{at}": columns["y"] for at in range(100)}), wide)
    large_id = post(api, "/datasets", content=large)["id"]
    sample = as_csv({name: cells[:20_000] for name, cells in columns.items()})
    sample_id = post(api, "/datasets", content=sample)["id"]

    def train(dataset_id: str, **fields: object) -> dict[str, str]:
        request = {"dataset_id": dataset_id, "target": "y", **fields}
        return post(api, f"/train?wait={TIMEOUT_SECONDS - 10}", json=request)

    def send(method: str, path: str, content: bytes | None = None) -> int:
        with api.stream(method, path, content=content) as reply:
            for _ in reply.iter_raw():
                pass
        if reply.status_code == 201:
            api.delete(reply.headers["Location"]).raise_for_status()
        return reply.status_code

    def rows(model_id: str, count: int, **options: object) -> bytes:
        body = {"model_id": model_id, "rows": table[:count].to_pylist(), **options}
        return json.dumps(body).encode()

    def train_once() -> str:
        job = train(large_id, time_limit=45)
        return job["status"] + (" after a retry" if int(job["attempts"]) > 1 else "")

    model_id = train(sample_id)["id"]
    forest_id = train(sample_id, algorithm="random_forest")["id"]
    upload, predict = partial(send, "POST", "/datasets"), partial(send, "POST", "/predict")
    many, explained = rows(model_id, 280_000), rows(forest_id, 200, explain=True)
    page = partial(send, "GET", f"/datasets/{large_id}/rows?limit={_N_ROWS}")
    one_explained = rows(model_id, 1, explain=True)
    return rows(model_id, 1), [
        (f"Upload {len(large) / 2**20:.0f} MB of CSV", partial(upload, large)),
        ("Upload 100M cells of Parquet", partial(upload, bytes(wide.getvalue()))),
        *[("A page of 1M rows, 3 clients", page)] * 3,
        (f"Predict {len(many) / 2**20:.0f} MB of JSON", partial(predict, many)),
        *[("Explain 200 rows of a forest, 4 clients", partial(predict, explained))] * 4,
        ("Train on 1M x 20, for 45 s", train_once),
        ("Upload 300 rows", partial(upload, small)),
        ("Explain one row", partial(predict, one_explained)),
    ]
