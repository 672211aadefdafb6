"""The service's overhead over the library: for one row, for one small job, and at start-up."""

import json
import tempfile
import time
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import pandas as pd

import woodlot
from benchmarks import tables
from benchmarks.comparison import Ratio, as_markdown, median_seconds
from benchmarks.load import latencies
from benchmarks.server import TIMEOUT_SECONDS, post, running, serving

_ENDLESS = {"n_estimators": 100_000, "max_depth": 6, "learning_rate": 0.1}
_TURN_SECONDS = 2
CLIENTS = 8
_WAIT = {"wait": TIMEOUT_SECONDS}


def one_row(folder: Path, threads: int, repeats: int) -> str:
    """One-row requests to the default model, against an empty route"""
    frame, labels = tables.ADULT.read(folder)
    with serving(threads) as (api, _), running(["benchmarks.empty_route"]) as (rival, _):
        _, bodies = one_row_bodies(api, frame, store(api, frame, labels))
        turns = [
            [
                len(latencies(each.base_url.port, bodies, _TURN_SECONDS, CLIENTS))
                for each in (api, rival)
            ]
            for _ in range(3 * repeats)
        ]
    ours, theirs = np.median(turns, axis=0) / _TURN_SECONDS
    return as_markdown([Ratio("One-row requests", "Empty route", ours, theirs, 0.85, "/s")])


def waits(folder: Path, threads: int, repeats: int) -> str:
    """How long the service keeps a user waiting"""
    frame, labels = tables.ADULT.read(folder)
    with serving(threads) as (api, _):
        idle, busy = _p99_latencies(api, frame, labels, repeats)
        library, job = _small_job(api, frame[:1000], labels[:1000], threads, repeats)
    cached = np.median([_start(threads) for _ in range(repeats)], axis=0)
    with tempfile.TemporaryDirectory() as empty:
        first = _start(threads, NUMBA_CACHE_DIR=empty)
    rows = [
        ("Wait", "Time", "Beside", "Target"),
        ("---",) * 4,
        (
            "One row while a job trains, p99",
            f"{1000 * busy:.2f} ms",
            f"{1000 * idle:.2f} ms when idle",
            "Under 3x",
        ),
        (
            "`POST /train` to `succeeded`",
            f"{job:.3f} s",
            f"{library:.3f} s in the library",
            "Within 0.3 s",
        ),
        *(
            (f"Start to `/ready`, {case}", f"{ready:.1f} s", f"{trained:.1f} s to a model", target)
            for case, (ready, trained), target in (
                ("cached kernels", cached, "Under 5 s"),
                ("the first time", first, "Under 90 s"),
            )
        ),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _csv(frame: pd.DataFrame, labels: np.ndarray) -> bytes:
    return frame.assign(label=labels).to_csv(index=False).encode()


def store(api: httpx.Client, frame: pd.DataFrame, labels: np.ndarray) -> dict[str, Any]:
    """The fields of a request to train on this table."""
    dataset = post(api, "/datasets", content=_csv(frame, labels))
    return {"dataset_id": dataset["id"], "target": "label", "validation": {"method": "holdout"}}


def _train(api: httpx.Client, **body: Any) -> str:
    job = post(api, "/train", params=_WAIT, **body)
    assert job["status"] == "succeeded", job
    return job["id"]


def one_row_bodies(
    api: httpx.Client, frame: pd.DataFrame, data: dict[str, Any]
) -> tuple[str, list[bytes]]:
    """The default model's id, and requests for 1,000 rows, so that no path stays cached."""
    model_id = _train(api, json=data)
    rows = json.loads(frame[:1000].to_json(orient="records"))
    post(api, "/predict", json={"model_id": model_id, "rows": rows[:1]})
    return model_id, [json.dumps({"model_id": model_id, "rows": [row]}).encode() for row in rows]


def _p99_latencies(
    api: httpx.Client, frame: pd.DataFrame, labels: np.ndarray, repeats: int
) -> list[float]:
    """One client's p99 latency while the worker is idle, and while it trains on every thread."""
    data, port = store(api, frame, labels), api.base_url.port
    (_, bodies), idle, busy = one_row_bodies(api, frame, data), [], []
    for _ in range(repeats):
        idle += latencies(port, bodies, _TURN_SECONDS, 1)
    long = {"algorithm": "extreme_boosting", "params": _ENDLESS}
    job = post(api, "/train", params={"wait": 1}, json=data | long)
    for _ in range(repeats):
        busy += latencies(port, bodies, _TURN_SECONDS, 1)
    assert api.get(f"/jobs/{job['id']}").json()["status"] == "running"
    post(api, f"/jobs/{job['id']}/cancel")
    return [np.percentile(times, 99) for times in (idle, busy)]


def _small_job(
    api: httpx.Client, frame: pd.DataFrame, labels: np.ndarray, threads: int, repeats: int
) -> list[float]:
    """The library only fits the training rows. The job also uploads, validates and stores."""
    params, n_train = {"n_estimators": 100}, len(frame) * 4 // 5
    forest = woodlot.RandomForestClassifier(n_jobs=threads, random_state=0, **params)
    form = {
        "target": "label",
        "algorithm": "random_forest",
        "params": json.dumps(params),
        "validation": json.dumps({"method": "holdout"}),
    }
    files = {"file": _csv(frame, labels)}
    tasks = [
        lambda: forest.fit(frame[:n_train], labels[:n_train]),
        lambda: _train(api, data=form, files=files),
    ]
    for task in tasks:
        task()
    return median_seconds(tasks, repeats)


def _start(threads: int, **environment: str) -> tuple[float, float]:
    """The seconds until the API is ready, and until its worker has trained a tiny model."""
    started = time.perf_counter()
    with serving(threads, **environment) as (api, _):
        while api.get("/ready").is_error:
            time.sleep(0.05)
        ready = time.perf_counter() - started
        rows = [{"size": size, "label": size > 20} for size in range(40)]
        _train(api, json={"target": "label", "rows": rows, "algorithm": "decision_tree"})
        return ready, time.perf_counter() - started
