"""Reproduces published results on public tables. README.md lists the files that it needs."""

from pathlib import Path
from typing import Any

import numpy as np

from woodlot.base.context import FitContext
from woodlot.evaluation import build_report
from woodlot.io import read_file
from woodlot.schema import ReadOptions, Table, infer_table
from woodlot.training import TrainingRequest, plan_training, train

_PRUNED = {"algorithm": "decision_tree", "params": {"min_samples_split": 10, "ccp_alpha": 0.001}}
_FORTY_TREES = {"estimator": _PRUNED, "n_estimators": 40}
_FOUR_BAGS_OF_TEN_ROUNDS = {
    "estimator": _PRUNED,
    "n_estimators": 4,
    "n_rounds": 10,
    "learning_rate": 1,
}

_TARGETS = {"phoneme": "class", "satimage_binary": "damp_grey_soil", "pima_diabetes": "Outcome"}
_TOLERANCES = np.array([0.015, 0.03, 0.03])

# Liu, Wu and Zhou 2009: AUC, F1 and G-mean on each of the tables above.
_IMBALANCE = {
    "Bagging": (
        {"algorithm": "bagging", "params": _FORTY_TREES},
        [(0.955, 0.834, 0.880), (0.946, 0.641, 0.729), (0.821, 0.644, 0.720)],
    ),
    "AdaBoost": (
        {"algorithm": "adaboost", "params": _FORTY_TREES},
        [(0.965, 0.850, 0.890), (0.953, 0.664, 0.754), (0.788, 0.611, 0.694)],
    ),
    "SMOTE + AdaBoost": (
        {"algorithm": "adaboost", "params": _FORTY_TREES, "resampler": "smote"},
        [(0.964, 0.847, 0.899), (0.946, 0.610, 0.862), (0.792, 0.627, 0.708)],
    ),
    "BalanceCascade": (
        {"algorithm": "balance_cascade", "params": _FOUR_BAGS_OF_TEN_ROUNDS},
        [(0.962, 0.839, 0.897), (0.949, 0.619, 0.867), (0.799, 0.649, 0.725)],
    ),
    "EasyEnsemble": (
        {"algorithm": "easy_ensemble", "params": _FOUR_BAGS_OF_TEN_ROUNDS},
        [(0.958, 0.821, 0.892), (0.947, 0.554, 0.876), (0.809, 0.660, 0.734)],
    ),
    "Random forest": (
        {"algorithm": "random_forest", "params": {"n_estimators": 40}},
        [(0.965, 0.850, 0.892), (0.961, 0.666, 0.744), (0.821, 0.641, 0.717)],
    ),
    "Balanced forest": (
        {"algorithm": "balanced_random_forest", "params": {"n_estimators": 40}},
        [(0.960, 0.821, 0.893), (0.952, 0.553, 0.881), (0.809, 0.663, 0.735)],
    ),
}


def imbalance(folder: Path, threads: int, repeats: int) -> str:
    """AUC / F1 / G-mean by stratified 10-fold validation: ours, then Liu, Wu and Zhou's"""
    tables = {name: _read(folder, name) for name in _TARGETS}
    validation = {"method": "kfold", "folds": 10, "repeats": repeats}
    # The paper neither calibrates nor tunes a threshold.
    as_in_paper = {"validation": validation, "calibration": "none", "threshold": {"value": 0.5}}
    lines = [f"| Method | {' | '.join(tables)} |", "|---" * (1 + len(tables)) + "|"]
    for method, (fields, published) in _IMBALANCE.items():
        cells = []
        for (name, table), theirs in zip(tables.items(), published, strict=True):
            metrics = _metrics(table, threads, target=_TARGETS[name], **as_in_paper | fields)
            ours = np.array([metrics[key] for key in ("roc_auc", "f1", "g_mean")])
            is_far = abs(ours - theirs) > _TOLERANCES
            cells.append(f"{_cell(ours, is_far)}<br>{_cell(theirs, [False] * 3)}")
        lines.append(f"| {method} | {' | '.join(cells)} |")
    return "\n".join(lines)


def single_results(folder: Path, threads: int, repeats: int) -> str:
    """Single published results beside ours, which are means over seeds"""
    dine_out, satimage, adult = (_read(folder, name) for name in ("dine_out", "satimage", "adult"))
    eats_out = {"target": "Do I eat out?", "validation": {"method": "holdout", "test_size": 0.3}}

    def accuracy(algorithm: str, seed: int) -> float:
        return _metrics(dine_out, threads, algorithm=algorithm, seed=seed, **eats_out)["accuracy"]

    def error_rate(seed: int) -> float:
        fields = {"target": "class", "algorithm": "random_forest", "seed": seed}
        probabilities, actual = _predict_after_row(4435, satimage, threads, **fields)
        return float(np.mean(probabilities.argmax(axis=1) != actual))

    def log_loss(seed: int) -> float:
        probabilities, actual = _predict_after_row(
            32_561, adult, threads, target="income", seed=seed
        )
        return float(-np.log(probabilities[np.arange(len(actual)), actual]).mean())

    rows = [
        ("Dining out, a tree's accuracy", lambda seed: accuracy("decision_tree", seed), "0.7690"),
        ("Dining out, a forest's accuracy", lambda seed: accuracy("random_forest", seed), "0.7794"),
        ("Satimage's last 2,000 rows, a forest's error", error_rate, "0.086 (Breiman 2001)"),
        ("Adult's test rows, `auto`'s log loss", log_loss, "0.2730 (CatBoost, another split)"),
    ]
    lines = ["| Figure | Ours | Published |", "|---|---|---|"]
    for name, measure, published in rows:
        ours = np.mean([measure(seed) for seed in range(repeats)])
        lines.append(f"| {name} | {ours:.4f} | {published} |")
    return "\n".join(lines)


def _read(folder: Path, name: str) -> Table:
    paths = sorted(folder.glob(f"{name}.csv*"))
    if not paths:
        raise SystemExit(f"{folder} has no {name}.csv or {name}.csv.gz")
    return infer_table(read_file(paths[0], ReadOptions()), ReadOptions())


def _metrics(table: Table, threads: int, **fields: Any) -> dict[str, float]:
    outcome = train(plan_training(TrainingRequest(**fields), table), FitContext(threads))
    return build_report(outcome.scores).model_dump(by_alias=True)["metrics"]


def _predict_after_row(n_train: int, table: Table, threads: int, **fields: Any) -> tuple[Any, Any]:
    """The probabilities and classes of the later rows, from a fit on the first ones."""
    plan = plan_training(TrainingRequest(**fields), table)
    first, later = map(plan.data.take, np.split(np.arange(plan.data.n_rows), [n_train]))
    predictor = plan.pipelines[0].fit(first, FitContext(threads, seed=plan.request.seed)).predictor
    return predictor.predict(later.features.values), later.targets


def _cell(metrics: Any, is_far: Any) -> str:
    texts = [f"{metric:.3f}".removeprefix("0") for metric in metrics]
    return " / ".join(f"**{t}**" if far else t for t, far in zip(texts, is_far, strict=True))
