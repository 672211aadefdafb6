"""`auto` against default CatBoost on tables with many classes or many columns.

On two of the tables CatBoost takes many minutes. There its loss is read from `shapes.json`, which
`python -m benchmarks.shapes` writes, and its time is estimated from its first rounds.
"""

import json
import time
from pathlib import Path
from typing import Any, NamedTuple

import catboost
from sklearn.datasets import make_classification
from sklearn.model_selection import train_test_split

import woodlot
from benchmarks.defaults import loss_and_time
from benchmarks.tables import Source, Split

_CATBOOST_ROUNDS, _SAMPLED_ROUNDS = 1000, 40
_STORED = Path(__file__).with_name("shapes.json")
_GENERATED = Source("generated", "class")


class Shape(NamedTuple):
    rows: int
    columns: int
    classes: int
    is_stored: bool = False

    def __str__(self) -> str:
        return f"{self.rows:,} x {self.columns:,}, {self.classes} classes"

    def split(self) -> Split:
        features, labels = make_classification(
            self.rows * 4 // 3,
            self.columns,
            n_informative=12,
            n_redundant=4,
            n_classes=self.classes,
            flip_y=0.05,
            class_sep=1.2,
            random_state=0,
        )
        train, test, train_labels, test_labels = train_test_split(
            features, labels, test_size=0.25, stratify=labels, random_state=0
        )
        return Split(train, train_labels, test, test_labels)


_TENFOLD = {
    "classes": (Shape(3000, 20, 10), Shape(3000, 20, 100, is_stored=True)),
    "columns": (Shape(2000, 200, 2), Shape(2000, 2000, 2, is_stored=True)),
}
_SHAPES = sorted([Shape(3000, 20, 30), *_TENFOLD["classes"], *_TENFOLD["columns"]])


def against_catboost(threads: int, repeats: int) -> str:
    """`auto` against default CatBoost, with many classes or many columns"""
    lines = [
        "| Table | `auto`, s | CatBoost, s | Fraction | Log loss, in that order |",
        "|---" * 5 + "|",
    ]
    model = woodlot.AutoClassifier(n_jobs=threads, random_state=0)
    for classes in (2, 3):  # This loads the kernels.
        model.fit(*Shape(300, 20, classes).split()[:2])
    stored, seconds = json.loads(_STORED.read_text()), {}
    for shape in _SHAPES:
        split, rival = shape.split(), _catboost(threads)
        loss, seconds[shape] = loss_and_time(model, _GENERATED, split)
        if shape.is_stored:
            rival_loss, rival_seconds = stored[str(shape)], _estimated_seconds(rival, split)
        else:
            rival_loss, rival_seconds = loss_and_time(rival, _GENERATED, split)
        times = f"{seconds[shape]:.1f} | {'about ' * shape.is_stored}{rival_seconds:.0f}"
        losses = f"{loss:.3f}, {rival_loss:.3f}"
        lines.append(f"| {shape} | {times} | {seconds[shape] / rival_seconds:.2f} | {losses} |")
    for name, (small, large) in _TENFOLD.items():
        lines.append(f"| Ten times the {name} | {seconds[large] / seconds[small]:.1f}x | | | |")
    return "\n".join(lines)


def _catboost(threads: int) -> Any:
    return catboost.CatBoostClassifier(thread_count=threads, verbose=0, allow_writing_files=False)


class _RoundTimer:
    """Stops a fit early. Asking for fewer rounds would change CatBoost's other defaults."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def after_iteration(self, info: object) -> bool:
        self.times.append(time.perf_counter())
        return len(self.times) <= _SAMPLED_ROUNDS


def _estimated_seconds(rival: Any, split: Split) -> float:
    timer, start = _RoundTimer(), time.perf_counter()
    rival.fit(split.train_features, split.train_labels, callbacks=[timer])
    per_round = (timer.times[-1] - timer.times[0]) / _SAMPLED_ROUNDS
    return timer.times[0] - start + per_round * (_CATBOOST_ROUNDS - 1)


def store_losses() -> None:
    """Fit CatBoost in full where its loss is missing. Each fit takes 5 to 10 minutes on a core."""
    losses = json.loads(_STORED.read_text())
    for shape in _SHAPES:
        if shape.is_stored and str(shape) not in losses:
            loss, _ = loss_and_time(_catboost(threads=-1), _GENERATED, shape.split())
            losses[str(shape)] = round(loss, 4)
            _STORED.write_text(json.dumps(losses, indent=1) + "\n")


if __name__ == "__main__":
    store_losses()
