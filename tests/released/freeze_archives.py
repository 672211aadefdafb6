"""A model archive of every kind, with what the service predicted from it."""

import io
import itertools

import lightgbm
import numpy as np
import pandas as pd
import xgboost

import woodlot
from tests.api import ok, run_job
from tests.released.customers import HOLDOUT, TREE, TRIED_ROWS, upload
from woodlot.parameters import default_values
from woodlot.training.catalogue import ALGORITHMS

TARGETS = {"binary": "left", "multiclass": "mood", "regression": "spend"}
STUMPS = {"algorithm": "extreme_boosting", "params": {"n_estimators": 2, "max_depth": 2}}
OTHER_PARTS = {
    "isotonic": TREE | {"target": "left", "resampler": "smote", "calibration": "isotonic"},
    "prior": TREE | {"target": "mood", "resampler": "random_under", "calibration": "prior"},
    "subspace": {
        "target": "left",
        "algorithm": "bagging",
        "params": {"estimator": {"algorithm": "linear"}, "n_estimators": 2, "max_features": 0.5},
    },
    "rotation": TREE | {"target": "spend", "rotation": "pca"},
    "text": {"target": "mood", "algorithm": "linear", "features": ["bill", "remark"]},
    "ordinal": TREE | {"target": "left", "orders": {"plan": ["Basic", "Grün", "Plus"]}},
    "exposure": STUMPS
    | {"target": "complaints", "exposure": "worth", "validation": {"method": "kfold"}},
}
AUTO_MEMBERS = {"medium", "shallow", "additive", "forest", "kernel", "deep"}


def write_archives(api, folder):
    """Returns the answers by name. One that has no `rows` is for the `rows` beside it."""
    folder.mkdir()
    dataset_id, answers = upload(api), {"rows": TRIED_ROWS}

    def keep(name, model_id, rows):
        (folder / f"{name}.woodlot").write_bytes(api.get(f"/models/{model_id}/download").content)
        reply = ok(api.post("/predict", json={"model_id": model_id, "rows": rows}))
        return {part: reply.get(part) for part in ("predictions", "probabilities")}

    for name, request in _requests():
        model_id = run_job(api, "/train", dataset_id=dataset_id, **HOLDOUT | request)["id"]
        answers[name] = keep(name, model_id, TRIED_ROWS)
    for name, content, table in [*_blends(), *_other_libraries_files()]:
        model_id = ok(api.post("/models", content=content), 201)["id"]
        rows = [*table[:5].to_dict("records"), dict.fromkeys(table)]
        answers[name] = {"rows": rows} | keep(name, model_id, rows)
    return answers


def _requests():
    for algorithm, entry in ALGORITHMS.items():
        for task, learner in entry.learners.items():
            size = {"params": _small(learner)} if entry.takes_params else {"time_limit": 1e-9}
            yield f"{algorithm}-{task}", {"algorithm": algorithm, "target": TARGETS[task]} | size
    yield from OTHER_PARTS.items()


def _small(learner):
    members = [TREE, STUMPS, {"algorithm": "linear"}]
    small = {"n_estimators": 3, "n_rounds": 2, "max_depth": 3, "estimators": members}
    return {name: value for name, value in small.items() if name in default_values(learner)}


def _interactions(seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.uniform(1, 3, (250, 3)).round(2), columns=["a", "b", "c"])
    table["kind"] = pd.Categorical(random.choice(["x", "y", "z"], len(table)))
    waves = np.sin(2 * (table.a + table.b)) * (seed % 2)
    return table, waves + table.a / table.b - table.a * table.c / 4 + (table.kind == "x") / 4


def _blends():
    """`auto` chooses its own members, so tables are tried until each member and task has a file."""
    unseen = AUTO_MEMBERS | TARGETS.keys()
    for seed, task in itertools.product(range(50), TARGETS):
        table, amounts = _interactions(seed)
        if task == "regression":
            # Without noise, boosting would go on for megabytes.
            noise = np.random.default_rng(seed).normal(scale=0.5, size=len(table))
            model = woodlot.AutoRegressor(random_state=0).fit(table, amounts + noise)
        else:
            classes = pd.qcut(amounts, 2 if task == "binary" else 3, labels=False)
            model = woodlot.AutoClassifier(random_state=0).fit(table, classes)
        used = {task} | {choice["name"] for choice in model.choices_ if choice["weight"]}
        if used & unseen:
            unseen -= used
            woodlot.save(model, file := io.BytesIO())
            yield f"blend-{task}-{seed}", file.getvalue(), table
        if not unseen:
            return
    raise AssertionError(f"no model used {unseen}")


def _other_libraries_files():
    table, amounts = _interactions(0)
    classes = pd.qcut(amounts, 3, labels=False)
    first = lightgbm.LGBMClassifier(n_estimators=3, num_leaves=4, verbose=-1).fit(table, classes)
    yield "lightgbm", first.booster_.model_to_string().encode(), table
    second = xgboost.XGBRegressor(n_estimators=3, max_depth=2, enable_categorical=True)
    yield "xgboost", bytes(second.fit(table, amounts).get_booster().save_raw()), table
