"""Training through the service, from disk and on a cluster, beside XGBoost. Needs Linux."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import large_xgboost, tables
from benchmarks.large_xgboost import GROUP_ROWS, HELD_OUT_ROWS, Result
from benchmarks.memory import in_fresh_process, peak_megabytes
from benchmarks.server import post, serving
from tests.clusters import Cluster

_BUDGET_MB = 950
_TIMEOUT_SECONDS = 7200
_TREES_FROM_DISK, _TREES_ON_CLUSTER = 20, 100


class _Table(NamedTuple):
    file: Path
    n_rows: int
    data_folder: str
    """Where the service has stored it, so that each run need not upload it again."""
    dataset_id: str


def from_disk(threads: int, repeats: int) -> str:
    """20M x 28, from memory and from disk"""
    with _generated(20_000_000) as table:
        budget = {"WOODLOT_JOB_MEMORY_MB": str(_BUDGET_MB)}
        results = {
            "Woodlot, in memory": _trained(table, _TREES_FROM_DISK, threads, "memory"),
            "Woodlot, from disk": _trained(table, _TREES_FROM_DISK, threads, "disk", **budget),
        }
        for title, external in (("in memory", False), ("external memory", True)):
            inputs = table.file, _TREES_FROM_DISK, threads, external
            results[f"XGBoost, {title}"] = in_fresh_process(large_xgboost.on_one_machine, *inputs)
    return _as_markdown(results, "Time against memory", lambda first, second: second / first)


def on_cluster(threads: int, repeats: int) -> str:
    """5M x 28, on one Dask worker and on two, each with one thread"""
    ours, theirs, exchange = {}, {}, {}
    with _generated(5_000_000) as table, Cluster(table.file.parent) as cluster:
        settings = {"WOODLOT_DASK_SCHEDULER": cluster.address, "WOODLOT_DASK_MIN_ROWS": "1"}
        for title in ("one worker", "two workers"):
            cluster.add_workers(1, "--memory-limit=8GB")
            ours[f"Woodlot, {title}"] = _trained(table, _TREES_ON_CLUSTER, 1, "cluster", **settings)
            with cluster.client() as client:
                result = large_xgboost.on_cluster(client, table.file, _TREES_ON_CLUSTER)
            theirs[f"xgboost.dask, {title}"] = result
            if not exchange:  # A tiny table isolates the cost of exchanging histograms.
                with _generated(20_000) as small:
                    result = _trained(small, _TREES_ON_CLUSTER, 1, "cluster", **settings)
                exchange["Woodlot, one worker, only 20,000 rows"] = result
    results = ours | theirs | exchange
    return _as_markdown(results, "Speed against one", lambda first, second: first / second)


@contextlib.contextmanager
def _generated(n_rows: int) -> Iterator[_Table]:
    with tempfile.TemporaryDirectory() as folder:
        file, data_folder = Path(folder, "table.parquet"), str(Path(folder, "data"))
        in_fresh_process(_write, file, n_rows)
        with (
            serving(2, "--workers=0", WOODLOT_DATA_DIR=data_folder) as (api, _),
            file.open("rb") as content,
        ):
            api.timeout = _TIMEOUT_SECONDS
            dataset_id = post(api, "/datasets", content=content)["id"]
        yield _Table(file, n_rows, data_folder, dataset_id)


def _write(file: Path, n_rows: int) -> None:
    split = tables.generated(n_rows, 0)
    columns = {f"x{at}": column for at, column in enumerate(split.train_features.T)}
    table = pa.table(columns | {"y": split.train_labels})
    pq.write_table(table, file, GROUP_ROWS, use_dictionary=False)


def _trained(table: _Table, n_trees: int, threads: int, place: str, **settings: str) -> Result:
    """The whole job: reading, binning, fitting, scoring the held-out rows, and the report."""
    with serving(threads, WOODLOT_DATA_DIR=table.data_folder, **settings) as (api, server):
        api.timeout, test_size = _TIMEOUT_SECONDS, min(HELD_OUT_ROWS / table.n_rows, 0.2)
        request = {
            "dataset_id": table.dataset_id,
            "target": "y",
            "algorithm": "extreme_boosting",
            "params": {"n_estimators": 1, "max_depth": 6, "learning_rate": 0.1},
            "validation": {"method": "holdout", "test_size": test_size},
            "refit": False,  # XGBoost fits once too.
            "time_limit": _TIMEOUT_SECONDS,
        }
        if place == "cluster":  # A warm-up, so that the workers load the kernels.
            post(api, f"/train?wait={_TIMEOUT_SECONDS}", json=request)
        request["params"]["n_estimators"] = n_trees
        job = post(api, f"/train?wait={_TIMEOUT_SECONDS}", json=request)
        assert job["ran_in"] == place, job
        started, ended = (datetime.fromisoformat(job[f"{at}_at"]) for at in ("started", "finished"))
        peak = max(peak_megabytes(each.pid) for each in server.children(recursive=True))
        auc = api.get(job["links"]["metrics"]).json()["metrics"]["roc_auc"]
    return Result((ended - started).total_seconds(), auc, None if place == "cluster" else peak)


def _as_markdown(
    results: dict[str, Result], compared: str, ratio: Callable[[float, float], float]
) -> str:
    """Results come in pairs, and each second one is compared with its first."""
    lines = [f"| Run | Time | {compared} | AUC | Peak memory |", "|---" * 5 + "|"]
    listed = list(results)
    for at, (title, (seconds, auc, peak)) in enumerate(results.items()):
        shown = f"{ratio(results[listed[at - 1]].seconds, seconds):.2f}x" if at % 2 else ""
        memory = f"{peak:,.0f} MB" if peak else ""
        lines.append(f"| {title} | {seconds:.1f} s | {shown} | {auc:.4f} | {memory} |")
    return "\n".join(lines)
