"""Forests against scikit-learn's: full trees, with each library's defaults."""

from pathlib import Path
from typing import Any

from sklearn import ensemble

import woodlot
from benchmarks import tables
from benchmarks.comparison import Ratio, Rival, as_markdown, fit_ratios

_KINDS = {"Random forest": "RandomForest", "Extra trees": "ExtraTrees"}


def forests(kind: str, classifies: bool, n_trees: int, threads: int) -> list[Any]:
    """Ours and scikit-learn's."""
    name = _KINDS[kind] + ("Classifier" if classifies else "Regressor")
    settings = {"n_estimators": n_trees, "n_jobs": threads, "random_state": 0}
    return [getattr(library, name)(**settings) for library in (woodlot, ensemble)]


def on_generated_tables(threads: int, repeats: int) -> str:
    """Forests of 50 trees on generated tables"""
    classification = tables.generated(100_000, 100_000)
    regression = tables.generated_regression(100_000, 100_000)
    return as_markdown(
        _both_kinds("100k x 28", classification, classification, True, 50, 20, threads, repeats)
        + _both_kinds(
            "100k x 28, regression", regression, regression, False, 50, 20, threads, repeats
        )
    )


def on_real_tables(folder: Path, threads: int, repeats: int) -> str:
    """Forests of 100 trees on real tables, or of 30 on flights"""
    ratios = []
    for title, source, n_trees in (
        ("Adult", tables.ADULT, 100),
        ("bank", tables.BANK, 100),
        ("California", tables.CALIFORNIA, 100),
        ("dining", tables.DINING, 100),
        ("flights", tables.FLIGHTS, 30),
        ("mammography", tables.MAMMOGRAPHY, 100),
        ("phoneme", tables.PHONEME, 100),
        ("satimage", tables.SATIMAGE, 100),
        ("telco", tables.TELCO, 100),
    ):
        split = source.splits(folder)[0]
        coded = split.with_codes()
        ratios += _both_kinds(title, split, coded, source.classifies, n_trees, 5, threads, repeats)
    return as_markdown(ratios)


def _both_kinds(
    title: str,
    split: tables.Split,
    their_split: tables.Split,
    classifies: bool,
    n_trees: int,
    target: float,
    threads: int,
    repeats: int,
) -> list[Ratio]:
    ratios = []
    for kind in _KINDS:
        ours, theirs = forests(kind, classifies, n_trees, threads)
        rival = Rival("scikit-learn", theirs, target, their_split)
        ratios += fit_ratios(f"{kind}, {title}", ours, [rival], split, repeats)
    return ratios
