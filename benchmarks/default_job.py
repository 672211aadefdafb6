"""What a user with no settings waits for: a whole job, against one default CatBoost fit."""

import time
from pathlib import Path

import httpx
from scipy.stats import gmean

from benchmarks.defaults import default_catboost
from benchmarks.server import TIMEOUT_SECONDS, post, serving
from benchmarks.tables import PHONEME, REPORTING, Source, Split

_MAX_ROWS = 20_000


def against_catboost(folder: Path, threads: int, repeats: int) -> str:
    """`POST /train` with no settings until `succeeded`, against one default CatBoost fit"""
    lines = ["| Table | Rows | Validation | Job, s | CatBoost, s | Ratio |", "|---" * 6 + "|"]
    ratios = []
    with serving(threads) as (api, _):
        _time_job(api, PHONEME, folder)  # The worker loads its kernels outside the timing.
        for source in REPORTING:
            if (n_rows := len(source.frame(folder))) >= _MAX_ROWS:
                continue
            seconds, method = _time_job(api, source, folder)
            rival = _time_catboost(source, folder, threads)
            ratios.append(seconds / rival)
            cells = f"{n_rows:,} | `{method}` | {seconds:.2f} | {rival:.2f} | {ratios[-1]:.2f}"
            lines.append(f"| {source.name} | {cells} |")
    return "\n".join([*lines, f"| **Geometric mean** | | | | | {gmean(ratios):.2f} |"])


def _time_job(api: httpx.Client, source: Source, folder: Path) -> tuple[float, str]:
    """The seconds from the start of the upload, and the validation that the job chose."""
    frame = source.frame(folder)
    files = {"file": ("rows.csv", frame.to_csv(index=False).encode())}
    # Whole numbers may be classes or values, and both sides must solve the same task.
    task = "regression"
    if source.classifies:
        task = "binary" if frame[source.target].nunique() == 2 else "multiclass"
    form = {"target": source.target, "task": task}
    start = time.perf_counter()
    job = post(api, "/train", params={"wait": TIMEOUT_SECONDS}, data=form, files=files)
    seconds = time.perf_counter() - start
    assert job["status"] == "succeeded", job
    return seconds, api.get(f"/metrics/{job['id']}").json()["validation"]["method"]


def _time_catboost(source: Source, folder: Path, threads: int) -> float:
    features, targets = source.read(folder)
    split = Split.after(len(targets), features, targets).with_missing_as_category()
    model = default_catboost(source, split, threads)
    start = time.perf_counter()
    model.fit(split.train_features, split.train_labels)
    return time.perf_counter() - start
