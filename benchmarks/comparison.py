"""Times Woodlot against rival libraries, and formats each comparison as a row of a Markdown table.

All learners of a comparison run in one process, on the same rows and the same number of threads.
"""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import r2_score, roc_auc_score

from benchmarks.tables import Split

_MIN_SECONDS, _MAX_SECONDS = 3.0, 45.0
_WARM_UP_ROWS = 2000

SCORE_MARGIN = 0.003
"""A ratio counts only where our AUC or R² is at most this far below the rival's."""

_HEADER = "| Work | Rival | Woodlot | Rival's | Ratio | Target | Scores |"
_ROW = re.compile(
    r"^\| ([^|]+) \| ([^|]+) \|[^|]+\|[^|]+\| (\(?)\**([\d.]+)x[^|]* \| ([\d.]+)x \|", re.MULTILINE
)


class Rival(NamedTuple):
    """A learner to compare with, and the speed-up over it that is the target."""

    name: str
    learner: Any
    target: float | None = None
    split: Split | None = None
    """The same rows in the encoding that this rival needs, if any. Encoding is not timed."""


@dataclass(frozen=True)
class Ratio:
    """One measurement of Woodlot and of a rival on the same workload."""

    work: str
    rival: str
    ours: float
    theirs: float
    target: float | None = None
    unit: str = "s"
    """Lower is better, unless the unit ends in /s."""
    scores: tuple[float, float] | None = None
    """Our test score and the rival's."""

    def as_row(self) -> str:
        ratio = self.ours / self.theirs if self.unit.endswith("/s") else self.theirs / self.ours
        counts = self.scores is None or self.scores[0] >= self.scores[1] - SCORE_MARGIN
        shown = f"{ratio:.2f}x" if ratio < 2 else f"{ratio:.1f}x"
        if not counts:
            shown = f"({shown}, less accurate)"
        elif self.target and ratio < self.target:
            shown = f"**{shown}**"
        cells = [
            self.work,
            self.rival,
            *(f"{_three_digits(value)} {self.unit}" for value in (self.ours, self.theirs)),
            shown,
            f"{self.target:.3g}x" if self.target else "",
            "{:.4f}, {:.4f}".format(*self.scores) if self.scores else "",
        ]
        return f"| {' | '.join(cells)} |"


class ChartRow(NamedTuple):
    """A row parsed back from a page, for the chart."""

    work: str
    rival: str
    ratio: float
    target: float
    counts: bool


def fit_ratios(
    work: str, ours: Any, rivals: list[Rival], split: Split, repeats: int
) -> list[Ratio]:
    entries = _entries(ours, rivals, split)
    for learner, own in entries:  # Libraries and kernels load outside the timing.
        learner.fit(own.train_features[:_WARM_UP_ROWS], own.train_labels[:_WARM_UP_ROWS])
    fits = [partial(learner.fit, own.train_features, own.train_labels) for learner, own in entries]
    return _ratios(work, rivals, median_seconds(fits, repeats), entries)


def prediction_ratios(
    work: str, ours: Any, rivals: list[Rival], split: Split, repeats: int
) -> list[Ratio]:
    entries = _entries(ours, rivals, split)
    for learner, own in entries:
        learner.fit(own.train_features, own.train_labels)
    predictions = [partial(_outputs, learner, own) for learner, own in entries]
    return _ratios(work, rivals, median_seconds(predictions, repeats), entries)


def median_seconds(tasks: list[Callable[[], Any]], repeats: int) -> list[float]:
    """Median times. The tasks alternate so that noise hits all alike, and quick ones run more."""
    timings: list[list[float]] = []
    while np.sum(timings) < (_MAX_SECONDS if len(timings) < repeats else _MIN_SECONDS):
        timings.append([_seconds(task) for task in tasks])
    return np.median(timings, axis=0).tolist()


def score(learner: Any, split: Split) -> float:
    """AUC, averaged over the classes if there are more than two, or else R²."""
    outputs = _outputs(learner, split)
    if outputs.ndim == 1:
        return r2_score(split.test_labels, outputs)
    outputs = outputs[:, 1] if outputs.shape[1] == 2 else outputs
    return roc_auc_score(split.test_labels, outputs, multi_class="ovr")


def as_markdown(ratios: Iterable[Ratio]) -> str:
    return "\n".join([_HEADER, "|---" * 7 + "|", *(ratio.as_row() for ratio in ratios)])


def rows_with_targets(markdown: str) -> Iterator[ChartRow]:
    """The rows of a page's comparison tables that have a target."""
    for work, rival, bracket, ratio, target in _ROW.findall(markdown):
        yield ChartRow(work, rival, float(ratio), float(target), counts=not bracket)


def _entries(ours: Any, rivals: list[Rival], split: Split) -> list[tuple[Any, Split]]:
    return [(ours, split), *((rival.learner, rival.split or split) for rival in rivals)]


def _ratios(
    work: str, rivals: list[Rival], seconds: list[float], entries: list[tuple[Any, Split]]
) -> list[Ratio]:
    our_score, *scores = (score(*entry) for entry in entries)
    return [
        Ratio(work, rival.name, seconds[0], theirs, rival.target, scores=(our_score, their_score))
        for rival, theirs, their_score in zip(rivals, seconds[1:], scores, strict=True)
    ]


def _outputs(learner: Any, split: Split) -> np.ndarray:
    return (getattr(learner, "predict_proba", None) or learner.predict)(split.test_features)


def _seconds(task: Callable[[], Any]) -> float:
    start = time.perf_counter()
    task()
    return time.perf_counter() - start


def _three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
