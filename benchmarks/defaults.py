"""Test loss and time with no settings, against CatBoost with none and against AutoGluon."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import catboost
import numpy as np
from scipy.stats import gmean
from sklearn.metrics import log_loss, root_mean_squared_error

import woodlot
from benchmarks.tables import DEVELOPMENT, PHONEME, REPORTING, Source, Split


def on_reporting_half(folder: Path, threads: int, repeats: int) -> str:
    """Defaults against CatBoost's, on tables that they were not tuned on"""
    return _compare(REPORTING, folder, threads)


def on_development_half(folder: Path, threads: int, repeats: int) -> str:
    """Defaults against CatBoost's, on the tables that they were tuned on"""
    return _compare(DEVELOPMENT, folder, threads)


def against_autogluon(folder: Path, threads: int, repeats: int) -> str:
    """`auto` against AutoGluon's stored results, on tables that it was not tuned on"""
    stored = json.loads(Path(__file__).with_name("autogluon.json").read_text())
    lines = ["| Table | AutoGluon's loss | `auto` | Seconds, in that order |", "|---" * 4 + "|"]
    woodlot.AutoClassifier(n_jobs=1).fit(*PHONEME.splits(folder)[0][:2])  # This loads the kernels.
    all_losses, all_seconds = [], []
    for source in REPORTING:
        rival, split = stored[source.name], source.splits(folder)[0]
        learner = woodlot.AutoClassifier if source.classifies else woodlot.AutoRegressor
        # One seed's result varies by as much as the two differ.
        models = [learner(n_jobs=1, random_state=seed) for seed in range(repeats)]
        results = [loss_and_time(model, source, split, time.process_time) for model in models]
        loss, seconds = np.mean(results, axis=0)
        all_losses.append([rival["loss"], loss])
        all_seconds.append([rival["processor_seconds"], seconds])
        lines.append(_row(f"{source.name} | {rival['loss']:.4g}", all_losses[-1], all_seconds[-1]))
    summary = "**Geometric mean; total time** |"
    return "\n".join([*lines, _row(summary, gmean(all_losses), np.sum(all_seconds, axis=0))])


def _compare(sources: list[Source], folder: Path, threads: int) -> str:
    lines = [
        "| Table | Rows | CatBoost's loss | `auto` | `extreme_boosting` | Seconds, in that order |",
        "|---" * 6 + "|",
    ]
    _measure(PHONEME, PHONEME.splits(folder)[0], threads)  # Kernels load outside the timing.
    all_losses, all_seconds = [], []
    for source in sources:
        splits = source.splits(folder)
        losses, seconds = np.mean([_measure(source, split, threads) for split in splits], axis=0)
        all_losses.append(losses)
        all_seconds.append(seconds)
        n_rows = len(splits[0].train_labels) + len(splits[0].test_labels)
        lines.append(_row(f"{source.name} | {n_rows:,} | {losses[0]:.4g}", losses, seconds))
    summary = "**Geometric mean; total time** | |"
    return "\n".join([*lines, _row(summary, gmean(all_losses), np.sum(all_seconds, axis=0))])


def _row(start: str, losses: np.ndarray, seconds: np.ndarray) -> str:
    changes = " | ".join(f"{loss / losses[0] - 1:+.1%}" for loss in losses[1:])
    return f"| {start} | {changes} | {', '.join(f'{each:.2f}' for each in seconds)} |"


def _measure(source: Source, split: Split, threads: int) -> np.ndarray:
    """The losses and then the seconds, of CatBoost, `auto` and `extreme_boosting`."""
    task = "Classifier" if source.classifies else "Regressor"
    rival = default_catboost(source, split, threads)
    results = [loss_and_time(rival, source, split.with_missing_as_category())]
    for name in ("Auto", "ExtremeBoosting"):
        learner = getattr(woodlot, name + task)(n_jobs=threads, random_state=0)
        results.append(loss_and_time(learner, source, split))
    return np.transpose(results)


def default_catboost(source: Source, split: Split, threads: int) -> Any:
    learner = catboost.CatBoostClassifier if source.classifies else catboost.CatBoostRegressor
    categorical = list(split.train_features.select_dtypes("category"))
    return learner(
        cat_features=categorical, thread_count=threads, verbose=0, allow_writing_files=False
    )


def loss_and_time(
    model: Any, source: Source, split: Split, clock: Callable[[], float] = time.perf_counter
) -> tuple[float, float]:
    start = clock()
    model.fit(split.train_features, split.train_labels)
    seconds = clock() - start
    if source.classifies:
        return log_loss(split.test_labels, model.predict_proba(split.test_features)), seconds
    return root_mean_squared_error(split.test_labels, model.predict(split.test_features)), seconds
