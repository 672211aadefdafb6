"""Samples of known populations, to count how often an interval holds the truth.

`python -m tests.evaluation.simulation` prints a table of the coverage in each case.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit, ndtr, softmax

from woodlot.evaluation import HeldOutScores, ValidationSummary
from woodlot.evaluation.formulas import EvaluationSet
from woodlot.evaluation.metrics import compute_intervals, compute_values

TASKS = ["binary", "multiclass", "regression"]
CASES = {
    "balanced": {"rows": 400},
    "rare positives": {"rows": 1500, "shift": -5.5},
    "weights": {"rows": 400, "weighted": True},
    "groups": {"rows": 600, "group_size": 15},
    "repeats": {"rows": 300, "repeats": 3},
    "multiclass": {"rows": 400, "task": "multiclass"},
    "regression": {"rows": 300, "task": "regression"},
    "regression in groups": {"rows": 600, "task": "regression", "group_size": 15},
    "time folds": {"rows": 500, "folds": 5, "drift": 0.7},
    "time folds, rare positives": {"rows": 1500, "folds": 5, "shift": -5.5, "drift": 0.3},
    "group folds": {"rows": 600, "folds": 5, "group_size": 15},
    "multiclass in time folds": {"rows": 600, "task": "multiclass", "folds": 5, "drift": 0.4},
    "regression in time folds": {"rows": 300, "task": "regression", "folds": 5, "drift": 1},
    "counts with an exposure": {"rows": 800, "task": "regression", "objective": "poisson"},
    "quantile": {"rows": 600, "task": "regression", "objective": "quantile", "group_size": 5},
}


def sample(
    rng,
    rows,
    task="binary",
    shift=0.0,
    weighted=False,
    group_size=1,
    repeats=1,
    folds=1,
    drift=0.0,
    objective=None,
):
    """From each fold to the next, `drift` raises the target and the model's output alike."""
    groups, fold = np.arange(rows) // group_size, np.arange(rows) * folds // rows
    method = "holdout" if folds == 1 else "time" if group_size == 1 else "group"

    def normal(width=1):
        """Half of the variance is the group's."""
        shared = rng.normal(size=(groups[-1] + 1, width))[groups]
        return (shared + rng.normal(size=(rows, width))) / np.sqrt(2)

    signal = 2 * normal(4 if task == "multiclass" else 1)
    signal[:, 0] += drift * (fold - (folds - 1) / 2)
    if objective:
        fields = amounts(rng, objective, np.exp(signal[:, 0] / 4), np.exp(normal()[:, 0] / 3))
    elif task == "regression":
        fields = {"actual": (signal + normal())[:, 0], "predicted": signal[:, 0]}
    elif task == "multiclass":
        signal -= [0, 0, 1, 2]
        actual = (signal + rng.gumbel(size=signal.shape)).argmax(axis=1)
        fields = {"actual": actual, "predicted": signal.argmax(1), "scores": softmax(signal, 1)}
    else:
        scores = expit(signal[:, 0] + shift)
        actual = ((signal + 1.7 * normal())[:, 0] + shift > 0).astype(int)
        predicted = (scores >= (0.1 if shift else 0.5)).astype(int)
        fields = {"actual": actual, "predicted": predicted, "scores": scores}
    once = HeldOutScores(
        row=np.arange(rows),
        repeat=np.zeros(rows, int),
        fold=fold,
        weight=rng.exponential(size=rows) if weighted else np.ones(rows),
        groups=groups if group_size > 1 else None,
        task=task,
        validation=ValidationSummary(method=method, rows=rows),
        classes={"binary": [0, 1], "multiclass": [0, 1, 2, 3]}.get(task),
        positive_index=1 if task == "binary" else None,
        beta=2.0,
        **fields,
    )
    return once.take(np.tile(np.arange(rows), repeats))


def amounts(rng, objective, rates, noise):
    """Totals for an objective, with an exposure and intervals. Some predicted rates are equal."""
    exposure = rng.uniform(0.1, 2, len(rates))
    means = rates.round(1).clip(0.1) * exposure
    is_count = objective in ("poisson", "tweedie")
    params = {"tweedie": {"power": 1.3}, "quantile": {"level": 0.8}}.get(objective, {})
    return {
        "actual": rng.poisson(means * noise).astype(float) if is_count else means * noise,
        "predicted": 1.2 * means,
        "exposure": exposure,
        "lower": 0.6 * means * (not is_count),
        "upper": 1.7 * means + is_count,
        "objective": {"name": objective, "params": params, "reason": "It was asked for."},
    }


def coverages(case, trials, population=300_000):
    """For each metric, the fraction of its intervals that held the population's value."""
    rng = np.random.default_rng(0)
    whole = case | {"rows": population, "repeats": 1, "group_size": 1}
    truth = compute_values(EvaluationSet.of(sample(rng, **whole)))
    drawn = [compute_intervals(EvaluationSet.of(sample(rng, **case))) for _ in range(trials)]
    return {
        name: np.mean([each[name][0] <= value <= each[name][1] for each in drawn])
        for name, value in truth.items()
    }


def coverage_with_training(method, distance, trials, rows=300):
    """The same for the ROC AUC of linear models that are fitted on each fold's training rows.

    The classes are five normal features, and lie `distance` apart in the first.
    """
    rng, held = np.random.default_rng(0), []
    actual, fold = (np.arange(rows) % 4 == 0).astype(int), np.arange(rows) * 5 // rows
    validation = ValidationSummary(method=method, rows=rows)
    blank = replace(sample(rng, rows), actual=actual, fold=fold, validation=validation)
    numbers = range(1, 5) if method == "time" else range(5)
    for _ in range(trials):
        features, scores, areas = rng.normal(size=(rows, 5)), np.zeros(rows), []
        features[:, 0] += distance * actual
        for number in numbers:
            seen = fold < number if method == "time" else fold != number
            slopes = (actual[seen] - actual[seen].mean()) @ features[seen] / seen.sum()
            scores[fold == number] = expit(features[fold == number] @ slopes)
            areas.append(ndtr(distance * slopes[0] / np.linalg.norm(slopes) / np.sqrt(2)))
        held_out = replace(blank, scores=scores).take(np.flatnonzero(np.isin(fold, numbers)))
        low, high = compute_intervals(EvaluationSet.of(held_out))["roc_auc"]
        held.append(low <= np.mean(areas) <= high)
    return np.mean(held)


if __name__ == "__main__":
    print("| Case | Rows | Mean | Lowest | Highest |\n|---|---|---|---|---|")
    for title, case in CASES.items():
        found = coverages(case, trials=1000, population=2_000_000)
        ends = (f"{found[n]:.1%} (`{n}`)" for n in (f(found, key=found.get) for f in (min, max)))
        mean = np.mean([*found.values()])
        print(f"| {title} | {case['rows']:,} | {mean:.1%} | {' | '.join(ends)} |", flush=True)
    for method in ("kfold", "time"):
        found = [coverage_with_training(method, distance, 1000) for distance in (0, 0.5, 1.2)]
        print(f"| `{method}` | {' | '.join(f'{each:.1%}' for each in found)} |", flush=True)
