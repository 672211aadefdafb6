"""After a warm-up no request waits for a kernel. A fresh process shows which ones it loads."""

import gc
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
from numba.core.registry import CPUDispatcher

from tests.learners.boosting.blends import ROWS, blended
from tests.reviews import review_rows
from tests.training.tables import customers, table_of
from woodlot import ExtremeBoostingRegressor
from woodlot.base.context import FitContext
from woodlot.model import archive
from woodlot.parameters import parameter_schemas
from woodlot.training import TrainingRequest, plan_training, train, warm_up, warm_up_prediction
from woodlot.training.catalogue import ALGORITHMS, RESAMPLERS

TARGETS = {"binary": "churn", "multiclass": "tier", "regression": "spend"}
OTHER_PATHS = {
    "ccp_alpha": 0.01,
    "early_stopping_rounds": 1,
    "gamma": 0.5,
    "max_features": 0.5,
    "max_leaf_nodes": 4,
    "max_leaves": 4,
    "n_iter_no_change": 1,
    "subsample": 0.5,
}


def loaded_kernels():
    kernels = [each for each in gc.get_objects() if type(each) is CPUDispatcher]
    return {(kernel.py_func.__name__, types) for kernel in kernels for types in kernel.signatures}


def variants(owner):
    """The defaults, then each other choice of each parameter in turn."""
    schemas = parameter_schemas(owner)
    small = {name: 2 for name in ("n_estimators", "cv") if name in schemas}
    yield small
    for name, schema in schemas.items():
        choices = [
            each for option in schema.get("anyOf", [schema]) for each in option.get("enum", [])
        ]
        choices += [True, False] if schema.get("type") == "boolean" else []
        choices += [OTHER_PATHS[name]] if name in OTHER_PATHS else []
        needed = small | {"bootstrap": True} if name == "oob_score" else small
        yield from (needed | {name: choice} for choice in choices if choice != schema["default"])


def requests():
    for algorithm, entry in ALGORITHMS.items():
        for task, owner in entry.learners.items():
            # Two classes and three differ in their losses, which the defaults already run.
            tried = list(variants(owner)) if entry.takes_params else [{}]
            for params in tried[:1] if task == "multiclass" else tried:
                yield {"target": TARGETS[task], "algorithm": algorithm, "params": params}
    tree = {"target": "churn", "algorithm": "decision_tree"}
    yield tree | {"rotation": "pca"}
    # Enough held-out rows for the trees that scale prediction intervals.
    yield {"target": "spend", "algorithm": "linear", "validation": {"method": "kfold"}}
    for name, entry in RESAMPLERS.items():
        for params in variants(entry.resampler):
            yield tree | {"resampler": {"name": name, "params": params}}


def fit_blends_and_text():
    """The time limit of the other requests leaves `auto` only its first member."""
    rows = review_rows(120)
    table = table_of({name: [row[name] for row in rows] for name in rows[0]})
    fields = {"features": ["review"], "validation": {"method": "holdout"}, "time_limit": 0.02}
    for target in ("returned", "mood", "worth"):
        plan = plan_training(TrainingRequest(target=target, **fields), table)
        yield train(plan, FitContext()).model, rows
    yield from ((blended(case), ROWS) for case in ("binary", "multiclass", "log"))


def serve(model, rows):
    for batch in (rows[:1], rows[:3], rows * 5):
        features = model.schema.encode_rows(batch)[0]
        model.score(features)
        model.explain(features.values[:3], batch[:3]).explanations()


def print_kernels_beyond(ready):
    print(sorted({name for name, _ in loaded_kernels() - ready}))


def list_kernels_missed(folder):
    warm_up_prediction()
    ready = loaded_kernels()
    for path in Path(folder).iterdir():
        stored, rows = pickle.loads(path.read_bytes())
        serve(archive.from_bytes(stored), rows)
    print_kernels_beyond(ready)

    warm_up()
    ready = loaded_kernels()
    assert ready
    fields = {"features": ["income", "plan"], "validation": {"method": "holdout"}}
    table = table_of(customers(100))
    for request in requests():
        plan = plan_training(TrainingRequest(time_limit=0.02, **fields | request), table)
        model = train(plan, FitContext()).model
        model.explain(plan.data.features.take([0, 1]).values).explanations()
    values = np.random.default_rng(0).normal(size=(600, 1))
    for n_estimators in (1, 30):  # Few and many thresholds, on enough rows for split-wise.
        learner = ExtremeBoostingRegressor(n_estimators=n_estimators, tree_method="exact")
        learner.fit(values, np.sin(9 * values[:, 0])).predict(values)
    ExtremeBoostingRegressor().fit(values, values[:, 0])
    assert list(fit_blends_and_text())
    print_kernels_beyond(ready)


def test_nothing_is_compiled_after_a_warm_up(tmp_path):
    for number, (model, rows) in enumerate(fit_blends_and_text()):
        (tmp_path / str(number)).write_bytes(pickle.dumps((archive.to_bytes(model), rows)))
    program = f"from tests.training.test_warmup import *; list_kernels_missed({str(tmp_path)!r})"
    result = subprocess.run(
        [sys.executable, "-c", program],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert result.stdout.splitlines() == ["[]", "[]"], result.stdout + result.stderr
