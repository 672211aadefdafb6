"""Measures the service at one and at ten times the size, one dimension at a time."""

import statistics
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import httpx
import numpy as np
import psutil

from benchmarks.server import TIMEOUT_SECONDS, as_csv, post, serving

_ALGORITHMS = ("extreme_boosting", "random_forest")


class Size(NamedTuple):
    rows: int = 20_000
    columns: int = 20
    classes: int = 3
    categories: int = 100
    trees: int = 20
    predicted_rows: int = 20_000


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def tenfold(threads: int, repeats: int) -> str:
    """Processor time and added memory through the service, with one dimension ten times as large"""
    lines = ["| Algorithm | Ten times the | Training | Memory | Prediction | Memory |"]
    lines.append("|---" * 6 + "|")
    for algorithm in _ALGORITHMS:
        base = _costs(algorithm, Size(), threads, repeats)
        cells = [f"{cost.seconds:.2f} s | {cost.megabytes:.0f} MB" for cost in base]
        lines.append(f"| `{algorithm}` | (base) | {' | '.join(cells)} |")
        for name, count in Size()._asdict().items():
            costs = _costs(algorithm, Size()._replace(**{name: 10 * count}), threads, repeats)
            cells = [
                f"{cost.seconds / small.seconds:.1f}x | {cost.megabytes:.0f} MB"
                for cost, small in zip(costs, base, strict=True)
            ]
            lines.append(f"| | {name.replace('_', ' ')} ({10 * count:,}) | {' | '.join(cells)} |")
    return "\n".join(lines)


def _costs(algorithm: str, size: Size, threads: int, repeats: int) -> tuple[Cost, Cost]:
    """The cost of training and of predicting. A new server has no freed memory to reuse."""
    table, new_rows = _table(size, size.rows), _table(size, size.predicted_rows)
    with serving(threads) as (api, server):
        small = _table(Size(), 300)
        _predict(api, _train(api, algorithm, 2, small), small)
        models: list[str] = []

        def train() -> None:
            models.append(_train(api, algorithm, size.trees, table))

        training = _measure(server, train, repeats)
        return training, _measure(server, lambda: _predict(api, models[0], new_rows), repeats)


def _train(api: httpx.Client, algorithm: str, n_trees: int, table: bytes) -> str:
    form = {
        "target": "y",
        "algorithm": algorithm,
        "params": f'{{"n_estimators": {n_trees}}}',
        "validation": '{"method": "holdout"}',
    }
    job = post(api, f"/train?wait={TIMEOUT_SECONDS}", files={"file": table}, data=form)
    assert job["status"] == "succeeded", job
    return str(job["id"])


def _predict(api: httpx.Client, model_id: str, table: bytes) -> None:
    api.post("/predict", params={"model_id": model_id}, content=table).raise_for_status()


def _measure(server: psutil.Process, work: Callable[[], Any], repeats: int) -> Cost:
    """The median time and the peak memory, over the API, its worker and the job's process."""
    processes, done = [server, *server.children(recursive=True)], threading.Event()

    def resident() -> int:
        return sum(process.memory_info().rss for process in processes)

    def cpu_seconds() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    def watch() -> None:
        while not done.wait(0.01):
            samples.append(resident())

    samples, cpu_readings, watcher = [resident()], [cpu_seconds()], threading.Thread(target=watch)
    watcher.start()
    try:
        for _ in range(repeats):
            work()
            cpu_readings.append(cpu_seconds())
    finally:
        done.set()
        watcher.join()
    return Cost(statistics.median(np.diff(cpu_readings)), (max(samples) - samples[0]) / 2**20)


def _table(size: Size, n_rows: int) -> bytes:
    random = np.random.default_rng(n_rows)
    numbers = random.normal(size=(size.columns - 1, n_rows)).round(3)
    shops = random.integers(size.categories, size=n_rows)
    signal = numbers[:5].sum(axis=0) + np.sin(shops) + random.normal(size=n_rows)
    labels = signal.argsort().argsort() * size.classes // n_rows
    strings = {"shop": [f"shop {at}" for at in shops], "y": [f"class {at}" for at in labels]}
    return as_csv({f"x{at}": column for at, column in enumerate(numbers)} | strings)
