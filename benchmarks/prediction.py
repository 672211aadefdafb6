"""Batch prediction against other libraries, with warm models."""

from pathlib import Path

import numpy as np
from catboost import CatBoostClassifier

import woodlot
from benchmarks import tables
from benchmarks.boosting import boosters
from benchmarks.comparison import Ratio, Rival, as_markdown, prediction_ratios
from benchmarks.defaults import default_catboost
from benchmarks.forests import forests
from benchmarks.inference_engines import boosting_engines, forest_engines

_DEFAULT_MODEL_ROWS = 100_000


def in_batches(folder: Path, threads: int, repeats: int) -> str:
    """Predicting a batch with 100 boosted trees of depth 6, or a forest of 50 full trees"""
    numbers = tables.generated(100_000, 500_000)
    adult = tables.ADULT.splits(folder)[0]
    rows = list(range(len(adult.test_labels))) * 10
    adult = adult._replace(
        test_features=adult.test_features.iloc[rows], test_labels=adult.test_labels[rows]
    )
    return as_markdown(
        _boosting("500k x 28", numbers, numbers, threads, repeats)
        + _boosting("Adult, 122k rows", adult, adult.with_missing_as_category(), threads, repeats)
        + _forest("500k x 28", numbers, numbers, threads, repeats)
        + _forest("Adult, 122k rows", adult, adult.with_codes(), threads, repeats)
    )


def by_default(folder: Path, threads: int, repeats: int) -> str:
    """Predicting a data frame with the default model, against default CatBoost"""
    ratios = []
    for title, source in (
        ("Adult", tables.ADULT),
        ("California", tables.CALIFORNIA),
        ("mammography", tables.MAMMOGRAPHY),
        ("phoneme", tables.PHONEME),
        ("satimage, 6 classes", tables.SATIMAGE),
        ("telco", tables.TELCO),
    ):
        split = source.splits(folder)[0]
        rows = np.resize(np.arange(len(split.test_labels)), _DEFAULT_MODEL_ROWS)
        split = split._replace(
            test_features=split.test_features.iloc[rows], test_labels=split.test_labels[rows]
        )
        auto = woodlot.AutoClassifier if source.classifies else woodlot.AutoRegressor
        catboost = default_catboost(source, split, threads)
        rivals = [Rival("CatBoost", catboost, 1, split.with_missing_as_category())]
        work, ours = f"The default model predicts {title}", auto(n_jobs=threads, random_state=0)
        ratios += prediction_ratios(work, ours, rivals, split, repeats)
    return as_markdown(ratios)


def _boosting(
    title: str, split: tables.Split, for_catboost: tables.Split, threads: int, repeats: int
) -> list[Ratio]:
    ours, light, extreme = boosters(threads)
    categorical = (
        None if for_catboost is split else list(split.train_features.select_dtypes("category"))
    )
    catboost = CatBoostClassifier(
        100,
        0.1,
        6,
        cat_features=categorical,
        thread_count=threads,
        verbose=0,
        allow_writing_files=False,
    )
    rivals = [
        Rival("XGBoost", extreme, 5),
        Rival("LightGBM", light),
        Rival("CatBoost", catboost, split=for_catboost),
        *(boosting_engines(extreme, threads) if for_catboost is split else []),
    ]
    return prediction_ratios(f"Boosting predicts {title}", ours, rivals, split, repeats)


def _forest(
    title: str, split: tables.Split, coded: tables.Split, threads: int, repeats: int
) -> list[Ratio]:
    ours, theirs = forests("Random forest", True, 50, threads)
    rivals = [Rival("scikit-learn", theirs, 3, coded)]
    rivals += [rival._replace(split=coded) for rival in forest_engines(50, threads)]
    return prediction_ratios(f"A forest predicts {title}", ours, rivals, split, repeats)
