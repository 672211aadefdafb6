"""Extreme boosting against LightGBM and XGBoost: 100 trees of depth 6 at a rate of 0.1."""

from pathlib import Path
from typing import Any

from lightgbm import LGBMClassifier, LGBMRegressor
from xgboost import XGBClassifier, XGBRegressor

import woodlot
from benchmarks import tables
from benchmarks.comparison import Ratio, Rival, as_markdown, fit_ratios


def boosters(threads: int, classifies: bool = True, **lightgbm: Any) -> tuple[Any, Any, Any]:
    """Ours, LightGBM and XGBoost, with trees of one size and native categories."""
    ours, light, extreme = (
        (woodlot.ExtremeBoostingClassifier, LGBMClassifier, XGBClassifier)
        if classifies
        else (woodlot.ExtremeBoostingRegressor, LGBMRegressor, XGBRegressor)
    )
    shared = {
        "n_estimators": 100,
        "max_depth": 6,
        "learning_rate": 0.1,
        "reg_lambda": 1.0,
        "n_jobs": threads,
        "random_state": 0,
    }
    return (
        ours(**shared),
        light(num_leaves=64, verbose=-1, **shared, **lightgbm),
        extreme(tree_method="hist", enable_categorical=True, **shared),
    )


def on_generated_tables(threads: int, repeats: int) -> str:
    """Boosting on generated tables"""
    ours, light, extreme = boosters(threads)
    quantized = boosters(threads, use_quantized_grad=True)[1]
    rivals = [Rival("LightGBM", light, 3.5), Rival("XGBoost", extreme, 3.5)]
    rivals.append(Rival("LightGBM, quantized", quantized, 2))
    large = tables.generated(1_000_000, 200_000)
    wide = tables.generated(20_000, 50_000, 1000)
    sparse = tables.generated_sparse(100_000, 100_000, 5000, 50)
    return as_markdown(
        fit_ratios("Boosting, 1M x 28", ours, rivals, large, repeats)
        + _against_both("Boosting, 20k x 1,000", wide, True, 1, threads, repeats)
        + _against_both("Boosting, sparse", sparse, True, 1, threads, repeats)
    )


def on_real_tables(folder: Path, threads: int, repeats: int) -> str:
    """Boosting on real tables"""
    ratios = []
    for title, source, target in (
        ("flights", tables.FLIGHTS, 2),
        ("Adult", tables.ADULT, 1),
        ("satimage", tables.SATIMAGE, 1),
        ("California", tables.CALIFORNIA, 1),
    ):
        work, split = f"Boosting, {title}", source.splits(folder)[0]
        ratios += _against_both(work, split, source.classifies, target, threads, repeats)
    return as_markdown(ratios)


def _against_both(
    work: str, split: tables.Split, classifies: bool, target: float, threads: int, repeats: int
) -> list[Ratio]:
    ours, light, extreme = boosters(threads, classifies)
    rivals = [Rival("LightGBM", light, target), Rival("XGBoost", extreme, target)]
    return fit_ratios(work, ours, rivals, split, repeats)
