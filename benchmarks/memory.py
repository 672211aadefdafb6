"""The peak memory that a fit adds to a fresh process that holds the table. Needs Linux."""

import ctypes
import multiprocessing
import re
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from sklearn.base import clone

from benchmarks import tables
from benchmarks.boosting import boosters
from benchmarks.comparison import Ratio, as_markdown
from benchmarks.forests import forests

_WARM_UP_ROWS = 2000


def of_fits(threads: int, repeats: int) -> str:
    """Peak memory of a fit, with its model and without its table"""
    large, classification = tables.generated(1_000_000, 0), tables.generated(100_000, 0)
    regression = tables.generated_regression(100_000, 0)
    comparisons = [("boosting, 1M x 28", "LightGBM", boosters(threads)[:2], large, 1 / 1.5)]
    for work, kind, classifies, split in (
        ("random forest, 100k x 28", "Random forest", True, classification),
        ("extra trees, 100k x 28, regression", "Extra trees", False, regression),
    ):
        comparisons.append((work, "scikit-learn", forests(kind, classifies, 50, threads), split, 1))
    ratios = []
    for work, rival, learners, split, target in comparisons:
        peaks = [
            statistics.median(
                in_fresh_process(_added_megabytes, learner, split) for _ in range(repeats)
            )
            for learner in learners
        ]
        ratios.append(Ratio(f"Memory of {work}", rival, *peaks, target, unit="MB"))
    return as_markdown(ratios)


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def _added_megabytes(learner: Any, split: tables.Split) -> float:
    features, labels = split.train_features, split.train_labels
    clone(learner).fit(features[:_WARM_UP_ROWS], labels[:_WARM_UP_ROWS])  # Loads the code.
    ctypes.CDLL(None).malloc_trim(0)  # Otherwise reuse of freed memory would go uncounted.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = peak_megabytes()
    learner.fit(features, labels)
    return peak_megabytes() - before


def peak_megabytes(process: int | str = "self") -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return int(re.findall(r"VmHWM:\s+(\d+) kB", status)[0]) / 1024
