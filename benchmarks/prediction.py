"""Batch prediction against XGBoost, LightGBM, CatBoost and scikit-learn, with warm models."""

from pathlib import Path

from catboost import CatBoostClassifier

from benchmarks import tables
from benchmarks.boosting import boosters
from benchmarks.comparison import Ratio, Rival, as_markdown, prediction_ratios
from benchmarks.forests import forests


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
        Rival("XGBoost", extreme, 3),
        Rival("LightGBM", light),
        Rival("CatBoost", catboost, split=for_catboost),
    ]
    return prediction_ratios(f"Boosting predicts {title}", ours, rivals, split, repeats)


def _forest(
    title: str, split: tables.Split, coded: tables.Split, threads: int, repeats: int
) -> list[Ratio]:
    ours, theirs = forests("Random forest", True, 50, threads)
    rivals = [Rival("scikit-learn", theirs, 3, coded)]
    return prediction_ratios(f"A forest predicts {title}", ours, rivals, split, repeats)
