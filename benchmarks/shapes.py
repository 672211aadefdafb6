"""`auto` against default CatBoost on tables with many classes or many columns."""

from typing import NamedTuple

import catboost
from sklearn.datasets import make_classification
from sklearn.model_selection import train_test_split

import woodlot
from benchmarks.defaults import loss_and_time
from benchmarks.tables import Source, Split

_CATBOOST_ROUNDS, _SAMPLED_ROUNDS = 1000, 20
_GENERATED = Source("generated", "class")


class Shape(NamedTuple):
    rows: int
    columns: int
    classes: int
    runs_catboost_in_full: bool = False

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


_SHAPES = [
    Shape(3000, 20, 10, runs_catboost_in_full=True),
    Shape(3000, 20, 30, runs_catboost_in_full=True),
    Shape(3000, 20, 100),
    Shape(2000, 200, 2, runs_catboost_in_full=True),
    Shape(2000, 2000, 2),
]


def against_catboost(threads: int, repeats: int) -> str:
    """`auto` against default CatBoost, with many classes or many columns"""
    lines = [
        "| Table | Classes | `auto`, s | CatBoost, s | Fraction | Log loss, in that order |",
        "|---" * 6 + "|",
    ]
    model = woodlot.AutoClassifier(n_jobs=threads, random_state=0)
    model.fit(*Shape(300, 20, 3).split()[:2])  # This loads the kernels.
    for shape in _SHAPES:
        split = shape.split()
        loss, seconds = loss_and_time(model, _GENERATED, split)
        rival_loss, rival_seconds = _catboost(shape, split, threads)
        times = f"{seconds:.1f} | {rival_seconds:.1f} | {seconds / rival_seconds:.2f}"
        table = f"{shape.rows:,} x {shape.columns:,} | {shape.classes}"
        lines.append(f"| {table} | {times} | {loss:.3f}, {rival_loss} |")
    return "\n".join(lines)


def _catboost(shape: Shape, split: Split, threads: int) -> tuple[str, float]:
    """Its loss and seconds. Two short fits give an estimate that counts the setup only once."""

    def fit(**rounds: int) -> tuple[float, float]:
        quiet = {"verbose": 0, "allow_writing_files": False}
        model = catboost.CatBoostClassifier(thread_count=threads, **quiet, **rounds)
        return loss_and_time(model, _GENERATED, split)

    if shape.runs_catboost_in_full:
        loss, seconds = fit()
        return f"{loss:.3f}", seconds
    first, more = fit(iterations=1)[1], fit(iterations=1 + _SAMPLED_ROUNDS)[1]
    return "not run", first + (more - first) * (_CATBOOST_ROUNDS - 1) / _SAMPLED_ROUNDS
