"""Coverage and width of prediction intervals, against MAPIE's conformalised quantile regression."""

import itertools
import logging
from pathlib import Path
from typing import NamedTuple

import lightgbm
import numpy as np
import pandas as pd
from mapie.regression import ConformalizedQuantileRegressor
from scipy.stats import gmean
from sklearn.model_selection import KFold, train_test_split

import woodlot
from benchmarks.tables import DEVELOPMENT, FLIGHTS, REPORTING, Source
from woodlot.base.context import FitContext
from woodlot.io import read_rows
from woodlot.schema import ReadOptions, infer_table
from woodlot.training import TrainingRequest, plan_training, train

_COVERAGE = 0.9
_TRAINING_ROWS, _MAX_TEST_ROWS, _MIN_TEST_ROWS = 4_000, 10_000, 1_400


class Case(NamedTuple):
    source: Source
    exposure: str | None = None
    """MAPIE takes no exposure, so it gets this column as a feature."""
    validation: str = "auto"


# Here `auto` validation calibrates for later rows, while the test's rows are drawn at random.
_DRIFTING = [
    Source("car_models", "hwy"),
    Source("video_games", "log_sales", ignored=("Name",)),
    Source("modeldata/hotel_rates", "avg_price_per_room", ignored=("arrival_date",)),
]
# The calibration's settings were chosen on the first list alone.
_DEVELOPMENT = [
    *(Case(source) for source in DEVELOPMENT if not source.classifies),
    Case(FLIGHTS),
    Case(Source("bike_rentals", "cnt", ignored=("date",))),
    Case(Source("AER/NMES1988", "visits")),
]
_REPORTING = [
    *(Case(source) for source in REPORTING if not source.classifies),
    *(Case(source, validation=method) for source in _DRIFTING for method in ("auto", "kfold")),
    Case(Source("mine_injuries", "NUM_INJURIES"), exposure="EMP_HRS_TOTAL"),
]


def against_mapie(folder: Path, threads: int, repeats: int) -> str:
    """90% prediction intervals on test rows, against MAPIE on LightGBM"""
    logging.disable(logging.INFO)  # MAPIE logs each time that its quantiles cross.
    lines = [
        "| Table | Validation | Reported | Coverage | Lowest third | MAPIE's two | Width | Score |",
        "|---" * 8 + "|",
    ]
    for name, cases in {"reporting": _REPORTING, "development": _DEVELOPMENT}.items():
        ratios = []
        for case in cases:
            method, reported, (ours, rival) = _measure(case, folder, threads)
            width, score = ours[2:] / rival[2:]
            ratios += [(width, score)] if case.validation == "auto" else []
            lines.append(
                f"| {case.source.name} | {method} | {reported:.1%} | {ours[0]:.1%} | "
                f"{ours[1]:.1%} | {rival[0]:.1%}, {rival[1]:.1%} | "
                f"{width:.2f} | {score:.2f} |"
            )
        width, score = gmean(ratios)
        lines.append(f"| **Geometric mean, {name} tables** | | | | | | {width:.2f} | {score:.2f} |")
    return "\n".join(lines)


def _measure(case: Case, folder: Path, threads: int) -> tuple[str, float, np.ndarray]:
    """The validation, the report's coverage, and the `_summary` of our intervals and of MAPIE's."""
    frame, target = case.source.frame(folder), case.source.target
    reported, results = [], []
    for known, new in _splits(len(frame)):
        training, test = frame.iloc[known], frame.iloc[new]
        request = TrainingRequest(
            target=target,
            task="regression",
            exposure=case.exposure,
            validation={"method": case.validation},
        )
        table = infer_table(read_rows(_records(training)), ReadOptions())
        result = train(plan_training(request, table), FitContext(n_threads=threads))
        model, scores = woodlot.Model(result.model), result.scores
        reported.append(np.mean((scores.lower <= scores.actual) & (scores.actual <= scores.upper)))
        rows = _records(test)
        ours = model.predict(rows), model.predict_interval(rows, _COVERAGE)
        results.append(
            np.column_stack([test[target], *ours, *_mapie(frame, target, known, new, threads)])
        )
    actual, *columns = np.vstack(results).T
    summaries = np.array([_summary(actual, *columns[at : at + 3]) for at in (0, 3)])
    method, column = scores.validation.method, scores.validation.column
    return f"`{method}`" + (f" by `{column}`" if column else ""), np.mean(reported), summaries


def _splits(n_rows: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """One split of a large table. A small one is tested by quarters, up to enough rows."""
    if n_rows >= _TRAINING_ROWS + _MIN_TEST_ROWS:
        rows = np.random.default_rng(0).permutation(n_rows)[: _TRAINING_ROWS + _MAX_TEST_ROWS]
        return [(rows[:_TRAINING_ROWS], rows[_TRAINING_ROWS:])]
    folds = KFold(4, shuffle=True, random_state=0).split(np.arange(n_rows))
    return list(itertools.islice(folds, -(-4 * _MIN_TEST_ROWS // n_rows)))


def _records(frame: pd.DataFrame) -> list[dict[str, object]]:
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def _mapie(
    frame: pd.DataFrame, target: str, known: np.ndarray, new: np.ndarray, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Predictions and bounds, with LightGBM's defaults and a fifth of the rows to calibrate on."""
    targets, features = frame[target].to_numpy(float), frame.drop(columns=target)
    features = features.astype(dict.fromkeys(features.select_dtypes(exclude="number"), "category"))
    features.columns = [f"column_{position}" for position in range(features.shape[1])]
    fitting, calibration = train_test_split(known, test_size=0.2, random_state=0)
    learner = lightgbm.LGBMRegressor(objective="quantile", alpha=0.5, n_jobs=threads, verbose=-1)
    rival = ConformalizedQuantileRegressor(learner, confidence_level=_COVERAGE)
    rival.fit(features.iloc[fitting], targets[fitting])
    rival.conformalize(features.iloc[calibration], targets[calibration])
    predictions, bounds = rival.predict_interval(features.iloc[new])
    return predictions, bounds[:, :, 0]


def _summary(
    actual: np.ndarray, predicted: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> list[float]:
    """The coverage, the lowest in a third by prediction, the mean width and the interval score."""
    misses, width = (lower - actual).clip(0) + (actual - upper).clip(0), np.mean(upper - lower)
    thirds = np.array_split(misses[np.argsort(predicted, kind="stable")] == 0, 3)
    score = width + 2 / (1 - _COVERAGE) * misses.mean()
    return [np.mean(misses == 0), min(map(np.mean, thirds)), width, score]
