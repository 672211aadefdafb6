"""Times several learners on one table, in one run, on the same threads."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

AUC_MARGIN = 0.003
"""A time counts only where our AUC is at most this far below the rival's."""


@dataclass(frozen=True)
class Split:
    train_features: np.ndarray
    train_labels: np.ndarray
    test_features: np.ndarray
    test_labels: np.ndarray


@dataclass(frozen=True)
class Result:
    name: str
    fit_seconds: float
    predict_seconds: float
    auc: float


def run_contest(
    contenders: dict[str, Callable[[], Any]], split: Split, repeats: int
) -> list[Result]:
    """Each contender's median times. They take turns, so that a slow spell hits all alike."""
    for make in contenders.values():  # Compile and load outside the timing.
        make().fit(split.train_features[:500], split.train_labels[:500]).predict_proba(
            split.test_features[:500]
        )
    runs = [[_measure(make(), split) for make in contenders.values()] for _ in range(repeats)]
    medians = np.median(runs, axis=0).tolist()
    return [Result(name, *figures) for name, figures in zip(contenders, medians, strict=True)]


def _measure(learner: Any, split: Split) -> tuple[float, float, float]:
    start = time.perf_counter()
    learner.fit(split.train_features, split.train_labels)
    fitted = time.perf_counter()
    scores = learner.predict_proba(split.test_features)[:, 1]
    predicted = time.perf_counter()
    return fitted - start, predicted - fitted, roc_auc_score(split.test_labels, scores)


def as_markdown(results: list[Result]) -> str:
    """A table in which each rival's times are also given as multiples of the first row's."""
    ours, *rivals = results
    lines = [
        "| Library | Fit | Predict | Test AUC |",
        "|---|---|---|---|",
        f"| {ours.name} | {ours.fit_seconds:.2f} s | {ours.predict_seconds:.2f} s "
        f"| {ours.auc:.4f} |",
    ]
    for rival in rivals:
        caveat = "" if ours.auc >= rival.auc - AUC_MARGIN else " (more accurate than ours)"
        lines.append(
            f"| {rival.name} "
            f"| {rival.fit_seconds:.2f} s ({rival.fit_seconds / ours.fit_seconds:.1f}x) "
            f"| {rival.predict_seconds:.2f} s "
            f"({rival.predict_seconds / ours.predict_seconds:.1f}x) "
            f"| {rival.auc:.4f}{caveat} |"
        )
    return "\n".join(lines)
