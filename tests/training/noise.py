"""The ROC AUC reported on pure noise, by learner and resampler: python -m tests.training.noise"""

import itertools

import numpy as np

from tests.training.tables import trained
from woodlot.evaluation import build_report

_FOREST = {"algorithm": "random_forest", "params": {"n_estimators": 20}}
_BOOSTING = {"algorithm": "extreme_boosting", "params": {"n_estimators": 20}}
LEARNERS = {
    "forest": _FOREST,
    "stacking": {"algorithm": "stacking", "params": {"estimators": [_FOREST, _BOOSTING], "cv": 3}},
    "search": _FOREST | {"search": {"space": {"max_depth": [1, 3, None], "max_features": [1, 5]}}},
}
RESAMPLERS = [None, "smote", "random_under", "smote_enn"]


def mean_auc(fields, seeds):
    """On 300 rows with 23 positives, which do not divide evenly among the folds."""
    aucs = []
    for seed in range(seeds):
        columns = dict(zip("abcde", np.random.default_rng(seed).normal(size=(5, 300)), strict=True))
        columns["y"] = np.arange(300) < 23
        result = trained(columns, target="y", seed=seed, threshold={"method": "f_beta"}, **fields)
        aucs.append(build_report(result.scores).metrics["roc_auc"])
    return np.mean(aucs), np.std(aucs, ddof=1) / np.sqrt(seeds)


if __name__ == "__main__":
    for (name, learner), resampler in itertools.product(LEARNERS.items(), RESAMPLERS):
        mean, error = mean_auc(learner | {"resampler": resampler}, seeds=20)
        print(f"| {name} | {resampler or 'none'} | {mean:.3f} ± {error:.3f} |", flush=True)
