"""The exact tree, AdaBoost and gradient boosting against scikit-learn's, all with defaults.

Both libraries then find exact splits. scikit-learn's use one thread.
"""

from pathlib import Path

from sklearn import ensemble, tree

import woodlot
from benchmarks import tables
from benchmarks.comparison import Ratio, Rival, as_markdown, fit_ratios

_TARGET = 3
_LEARNERS = {
    "Exact tree": (tree, "DecisionTree"),
    "AdaBoost": (ensemble, "AdaBoost"),
    "Gradient boosting": (ensemble, "GradientBoosting"),
}


def on_generated_tables(threads: int, repeats: int) -> str:
    """The classic learners on generated tables"""
    classification = tables.generated(50_000, 200_000)
    regression = tables.generated_regression(50_000, 200_000)
    return as_markdown(
        _each_learner("50k x 28", classification, classification, True, threads, repeats)
        + _each_learner("50k x 28, regression", regression, regression, False, threads, repeats)
    )


def on_real_tables(folder: Path, threads: int, repeats: int) -> str:
    """The classic learners on real tables"""
    ratios = []
    for title, source in (
        ("Adult", tables.ADULT),
        ("California", tables.CALIFORNIA),
        ("satimage", tables.SATIMAGE),
    ):
        split = _imputed(source.splits(folder)[0])
        coded = split.with_codes()
        ratios += _each_learner(title, split, coded, source.classifies, threads, repeats)
    return as_markdown(ratios)


def _imputed(split: tables.Split) -> tables.Split:
    """Impute medians, because scikit-learn's boosters refuse missing values."""
    medians = split.train_features.median(numeric_only=True)
    train, test = split.train_features.fillna(medians), split.test_features.fillna(medians)
    return split._replace(train_features=train, test_features=test)


def _each_learner(
    title: str,
    split: tables.Split,
    their_split: tables.Split,
    classifies: bool,
    threads: int,
    repeats: int,
) -> list[Ratio]:
    ratios = []
    for work, (library, prefix) in _LEARNERS.items():
        name = prefix + ("Classifier" if classifies else "Regressor")
        ours = getattr(woodlot, name)(random_state=0, n_jobs=threads)
        rival = Rival("scikit-learn", getattr(library, name)(random_state=0), _TARGET, their_split)
        ratios += fit_ratios(f"{work}, {title}", ours, [rival], split, repeats)
    return ratios
