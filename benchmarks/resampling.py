"""The SMOTE family against imbalanced-learn's, growing the smaller classes to the largest."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from imblearn import over_sampling
from sklearn.datasets import make_classification
from threadpoolctl import threadpool_limits

import woodlot
from benchmarks import tables
from benchmarks.comparison import Ratio, as_markdown, median_seconds

_SAMPLERS = {"SMOTE": "SMOTE", "Borderline-SMOTE": "BorderlineSMOTE", "ADASYN": "ADASYN"}
_WARM_UP_ROWS = 3000


def on_generated_tables(threads: int, repeats: int) -> str:
    """Oversampling a generated table, a tenth of which is the smaller class"""
    features, labels = make_classification(
        200_000, 28, n_informative=20, n_redundant=4, weights=[0.9], random_state=0
    )
    return as_markdown(_each_sampler("200k x 28", features, labels, threads, repeats))


def on_real_tables(folder: Path, threads: int, repeats: int) -> str:
    """Oversampling real tables"""
    ratios = []
    for title, source in (
        ("mammography", tables.MAMMOGRAPHY),
        ("phoneme", tables.PHONEME),
        ("satimage", tables.Source("satimage_binary", "damp_grey_soil")),
    ):
        frame, labels = source.read(folder)
        ratios += _each_sampler(title, frame.to_numpy(), labels, threads, repeats)
    frame, labels = tables.ADULT.read(folder)
    ours = woodlot.SMOTE(random_state=0, n_jobs=threads)
    theirs = over_sampling.SMOTENC("auto", random_state=0)
    seconds = _seconds([ours, theirs], frame, labels, threads, repeats)
    return as_markdown([*ratios, Ratio("SMOTE, Adult", "imbalanced-learn's SMOTENC", *seconds, 10)])


def _each_sampler(
    title: str, features: Any, labels: np.ndarray, threads: int, repeats: int
) -> list[Ratio]:
    ratios = []
    for work, name in _SAMPLERS.items():
        # imbalanced-learn does not scale, and so both look for the same neighbours.
        ours = getattr(woodlot, name)(scale=False, random_state=0, n_jobs=threads)
        theirs = getattr(over_sampling, name)(random_state=0)
        seconds = _seconds([ours, theirs], features, labels, threads, repeats)
        ratios.append(Ratio(f"{work}, {title}", "imbalanced-learn", *seconds, 2))
    return ratios


def _seconds(
    samplers: list[Any], features: Any, labels: np.ndarray, threads: int, repeats: int
) -> list[float]:
    step = 1 + len(labels) // _WARM_UP_ROWS
    tasks = [partial(sampler.fit_resample, features, labels) for sampler in samplers]
    with threadpool_limits(threads):  # scikit-learn's neighbour search runs on OpenMP.
        for sampler in samplers:
            sampler.fit_resample(features[::step], labels[::step])
        return median_seconds(tasks, repeats)
