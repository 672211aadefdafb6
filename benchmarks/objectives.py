"""Counts, amounts and quantiles: test loss and processor time against LightGBM."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import lightgbm
import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance
from sklearn.model_selection import train_test_split

from benchmarks.tables import CALIFORNIA, Source
from woodlot import AutoRegressor

_RIVAL_RATE, _RIVAL_FOLDS, _RIVAL_PATIENCE = 0.02, 5, 50
_SEEDS = (0, 1)
_LEVELS = (0.05, 0.5, 0.9, 0.99)


class Case(NamedTuple):
    """A table with its exposure column, and the Tweedie power that it is judged by."""

    source: Source
    exposure: str | None = None
    power: float = 0.0

    def split(self, folder: Path, seed: int) -> list["Rows"]:
        """The training rows, and a quarter for testing."""
        frame = self.source.frame(folder)
        targets = frame.pop(self.source.target).to_numpy(float)
        exposures = frame.pop(self.exposure).to_numpy(float) if self.exposure else None
        frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
        frame.columns = [f"column_{position}" for position in range(frame.shape[1])]
        parts = train_test_split(np.arange(len(frame)), test_size=0.25, random_state=seed)
        return [
            Rows(frame.iloc[rows], targets[rows], None if exposures is None else exposures[rows])
            for rows in parts
        ]


class Rows(NamedTuple):
    features: pd.DataFrame
    targets: np.ndarray
    exposures: np.ndarray | None

    @property
    def rates(self) -> np.ndarray:
        return self.targets if self.exposures is None else self.targets / self.exposures


def _count_and_amount(name: str, exposure: str, count: str, amount: str) -> list[Case]:
    return [
        Case(Source(name, count, False, (amount,)), exposure, 1.0),
        Case(Source(name, amount, False, (count,)), exposure, 1.5),
    ]


WITH_EXPOSURE = [
    *_count_and_amount("belgian_motor", "expo", "nclaims", "amount"),
    *_count_and_amount("australian_motor", "Exposure", "ClaimNb", "ClaimAmount"),
    *_count_and_amount("swedish_motorcycles", "Exposure", "ClaimNb", "ClaimAmount"),
    *_count_and_amount("norwegian_motor", "Expo", "NbClaim", "ClaimAmount"),
    Case(Source("mine_injuries", "NUM_INJURIES", False), "EMP_HRS_TOTAL", 1.0),
]
FOR_QUANTILES = [
    Case(CALIFORNIA),
    Case(Source("ames_housing", "price", False, ("Order", "PID"))),
    Case(Source("bike_rentals", "cnt", False, ("date",))),
    Case(Source("car_models", "hwy", False, ("model",))),
]


def deviances(folder: Path, threads: int, repeats: int) -> str:
    """Counts and amounts with no settings, against LightGBM with cross-validated rounds"""
    lines = [
        "| Table | Target | LightGBM's deviance | `auto` | Predicted / actual | Seconds |",
        "|---" * 6 + "|",
    ]
    results = []
    for case in WITH_EXPOSURE:
        by_seed = [
            [measure(fit, case, folder, seed, threads) for fit in (fit_lightgbm, fit_auto)]
            for seed in _SEEDS
        ]
        results.append(np.mean(by_seed, axis=0).T)
        losses, seconds, totals = results[-1]
        start = f"{case.source.name} | `{case.source.target}` | {losses[0]:.5g}"
        lines.append(_row(start, losses, f"{totals[0]:.3f}, {totals[1]:.3f}", seconds))
    losses, seconds, _ = np.transpose(results, (1, 0, 2))
    summary = _row("**Geometric mean; total time** | |", gmean(losses), "", seconds.sum(axis=0))
    return "\n".join([*lines, summary])


def quantiles(folder: Path, threads: int, repeats: int) -> str:
    """Quantiles, against LightGBM with cross-validated rounds"""
    lines = [
        "| Table | Level | LightGBM's pinball loss | `auto` | Coverage | Seconds |",
        "|---" * 6 + "|",
    ]
    results = []
    for case in FOR_QUANTILES:
        for level in _LEVELS:
            fits = fit_lightgbm, fit_auto
            results.append(
                np.transpose([measure(fit, case, folder, 0, threads, level) for fit in fits])
            )
            losses, seconds, covered = results[-1]
            start = f"{case.source.name} | {level} | {losses[0]:.4g}"
            lines.append(_row(start, losses, f"{covered[0]:.3f}, {covered[1]:.3f}", seconds))
    losses, seconds, _ = np.transpose(results, (1, 0, 2))
    summary = _row("**Geometric mean; total time** | |", gmean(losses), "", seconds.sum(axis=0))
    return "\n".join([*lines, summary])


def _row(start: str, losses: np.ndarray, middle: str, seconds: np.ndarray) -> str:
    change = losses[1] / losses[0] - 1
    return f"| {start} | {change:+.2%} | {middle} | {seconds[0]:.1f}, {seconds[1]:.1f} |"


def measure(
    fit: Callable[..., Any],
    case: Case,
    folder: Path,
    seed: int,
    threads: int,
    level: float | None = None,
) -> tuple[float, float, float]:
    """The test loss, the fit's processor seconds, and a check of calibration.

    That is a quantile's coverage of the test rows, or else the predicted total of the training rows
    over the actual one.
    """
    train, test = case.split(folder, seed)
    start = time.process_time()
    predict_rates = fit(train, case.power, level, threads)
    seconds, rates = time.process_time() - start, predict_rates(test.features)
    if level is not None:
        loss = mean_pinball_loss(test.targets, rates, alpha=level)
        return loss, seconds, np.mean(test.targets <= rates)
    loss = mean_tweedie_deviance(test.rates, rates, sample_weight=test.exposures, power=case.power)
    total = (predict_rates(train.features) * train.exposures).sum()
    return loss * test.exposures.mean(), seconds, total / train.targets.sum()


def fit_lightgbm(train: Rows, power: float, level: float | None, threads: int) -> Any:
    """It is told the objective. The exposures are weights, with a mean of 1 as it expects."""
    params = {"learning_rate": _RIVAL_RATE, "num_threads": threads, "verbose": -1}
    if level is not None:
        params |= {"objective": "quantile", "alpha": level, "learning_rate": 0.05}
    elif power == 1:
        params |= {"objective": "poisson"}
    else:
        params |= {"objective": "tweedie", "tweedie_variance_power": power}
    weights = None if train.exposures is None else train.exposures / train.exposures.mean()
    rows = lightgbm.Dataset(train.features, train.rates, weight=weights, free_raw_data=False)
    stopping = [lightgbm.early_stopping(_RIVAL_PATIENCE, verbose=False)]
    losses = lightgbm.cv(
        params, rows, 2000, nfold=_RIVAL_FOLDS, stratified=False, callbacks=stopping
    )
    return lightgbm.train(params, rows, len(next(iter(losses.values())))).predict


def fit_auto(train: Rows, power: float, level: float | None, threads: int) -> Any:
    """It chooses between Poisson and Tweedie by itself."""
    objective = "auto" if level is None else {"name": "quantile", "params": {"level": level}}
    model = AutoRegressor(objective=objective, n_jobs=threads, random_state=0)
    model.fit(train.features, train.targets, exposure=train.exposures)
    unit = None if train.exposures is None else 1.0
    return lambda features: model.predict(features, exposure=unit)
