"""How near to its time limit a job ends, for every learner and resampler."""

import io
import itertools
import statistics
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.server import TIMEOUT_SECONDS, post, serving
from woodlot.parameters import default_values
from woodlot.training.catalogue import ALGORITHMS, RESAMPLERS

_LIMIT = 5
_SHAPES = [(5_000, 2_000), (400_000, 25)]


def overruns(threads: int, repeats: int) -> str:
    """Job time over a time_limit of 5 seconds"""
    lines = ["| Table | Jobs | Median | Worst | The worst job |", "|---" * 5 + "|"]
    with serving(threads) as (api, _):
        for n_rows, n_columns in _SHAPES:
            dataset_id = post(api, "/datasets", content=_table(n_rows, n_columns))["id"]
            ratios = {title: _ratio(api, dataset_id, title, each) for title, each in _requests()}
            worst = max(ratios, key=ratios.__getitem__)
            lines.append(
                f"| {n_rows:,} x {n_columns:,} | {len(ratios)} "
                f"| {statistics.median(ratios.values()):.1f}x | {ratios[worst]:.1f}x | {worst} |"
            )
    return "\n".join(lines)


def _requests() -> Iterator[tuple[str, dict[str, Any]]]:
    """Each learner alone, each resampler with the learners in turn, and the work around fits."""
    learners = {}
    for name, entry in ALGORITHMS.items():
        has_size = entry.takes_params and "n_estimators" in default_values(entry.learners["binary"])
        learners[name] = {"algorithm": name, "params": {"n_estimators": 1000} if has_size else {}}
        yield f"`{name}`", learners[name]
    for resampler, name in zip(reversed(RESAMPLERS), itertools.cycle(learners)):
        yield f"`{name}` with `{resampler}`", learners[name] | {"resampler": resampler}
    forest = learners["random_forest"]
    yield "out of bag", forest | {"validation": {"method": "oob"}}
    yield "5,000 folds", {"validation": {"method": "kfold", "folds": 50, "repeats": 100}}
    yield "a search", forest | {"search": {"space": {"max_depth": [*range(5, 55)]}}}
    yield "a rotation", forest | {"rotation": "pca"}


def _table(n_rows: int, n_columns: int) -> bytes:
    random = np.random.default_rng(0)
    cells = random.normal(size=(n_columns, n_rows))
    labels = cells[0] + cells[1] * cells[2] + cells[3] + random.normal(size=n_rows) > 1.7
    columns = {f"x{at}": column for at, column in enumerate(cells)}
    pq.write_table(pa.table(columns | {"y": labels}), file := io.BytesIO())
    return file.getvalue()


def _ratio(api: httpx.Client, dataset_id: str, title: str, fields: dict[str, Any]) -> float:
    request = {"dataset_id": dataset_id, "target": "y", "time_limit": _LIMIT} | fields
    job = post(api, f"/train?wait={TIMEOUT_SECONDS}", json=request)
    assert job["status"] == "succeeded", job
    started, ended = (datetime.fromisoformat(job[f"{at}_at"]) for at in ("started", "finished"))
    auc = api.get(job["links"]["metrics"]).json()["metrics"]["roc_auc"]
    api.delete(f"/models/{job['id']}")
    seconds = (ended - started).total_seconds()
    print(f"{title}: {seconds:.1f} s, AUC {auc:.3f}", flush=True)
    return seconds / _LIMIT
