"""Compiles the kernels, or loads them from the cache, before a user has to wait for them.

It trains on a tiny table by the usual path, so there is no list of kernels to keep up to date.
"""

import functools
import io
from collections.abc import Callable
from typing import Any

import numpy as np

from woodlot.base.context import FitContext
from woodlot.explain.contributions import Explainer
from woodlot.io import StoredTable, read_rows, write_parquet
from woodlot.learners.boosting.generated import append_generated
from woodlot.monitoring.join import join_outcomes
from woodlot.objectives import REGRESSION_OBJECTIVES
from woodlot.parameters import default_values
from woodlot.runtime.hosts import HostResources, ThisMachine
from woodlot.schema import ReadOptions, Table, infer_table
from woodlot.splines.terms import Design
from woodlot.text.model import TextModel, Vocabulary
from woodlot.text.ngrams import hash_strings
from woodlot.training.catalogue import ALGORITHMS, RESAMPLERS
from woodlot.training.plan import plan_training
from woodlot.training.request import TrainingRequest
from woodlot.training.run import train
from woodlot.training.sources import StreamedTable
from woodlot.training.validation import HoldoutValidation
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.format import LEAF, NODE, Trees
from woodlot.trees.predict.traverser import LARGE_BATCH_ROWS, MIN_ROWS_FOR_SPLIT_WISE

_FEATURES = ["size", "kind"]
_WORDS = ["late", "parcel", "friendly", "driver", "broken", "again", "thanks"]
_ROWS = [
    {
        "size": None if row % 11 == 0 else row / 7,
        "kind": f"kind {row % 5}",
        "note": " ".join(_WORDS[row // 2**shift % 7] for shift in range(9)),
        "binary": row % 4 == 0,
        "multiclass": f"class {row % 3}",
        "regression": 1 + row % 13 / 3,
    }
    for row in range(120)
]


def warm_up(on_step: Callable[[str], None] | None = None) -> None:
    """Run everything that has its own kernels. `on_step` gets each step's name as it starts."""
    announce = on_step or (lambda name: None)
    announce("prediction")
    warm_up_prediction()
    for name, entry in ALGORITHMS.items():
        if not entry.needs_warm_up:
            continue
        announce(name)
        for task, learner in entry.learners.items():
            params = {"n_estimators": 2} if "n_estimators" in default_values(learner) else {}
            _train_and_predict(target=task, algorithm=name, params=params)
    for name in RESAMPLERS:
        announce(name)
        # Calibration has no kernels, and would take most of the time.
        tree = {"algorithm": "decision_tree", "calibration": "none"}
        _train_and_predict(None, target="binary", resampler=name, **tree)
    announce("pruning, early stopping, exact and approximate boosting")
    _train_and_predict(target="binary", algorithm="decision_tree", params={"ccp_alpha": 0.01})
    stopping = {"n_iter_no_change": 1}
    _train_and_predict(target="binary", algorithm="gradient_boosting", params=stopping)
    for settings in ({"tree_method": "exact"}, {"tree_method": "approx", "n_estimators": 2}):
        _train_and_predict(target="binary", algorithm="extreme_boosting", params=settings)
    announce("objectives")
    for name in REGRESSION_OBJECTIVES:
        _train_and_predict(target="regression", algorithm="extreme_boosting", objective=name)
    announce("text")
    _train_and_predict(target="binary", algorithm="decision_tree", features=["note"])
    announce("boosting in blocks")
    _train_and_predict(_streamed(), target="regression")


def warm_up_prediction() -> None:
    """Load only the kernels that serving needs, by predicting with trees of one split."""
    nodes = np.zeros(3, NODE)
    nodes["feature"], nodes["weight"] = [0, LEAF, LEAF], [2, 1, 1]
    nodes["left"][0] = nodes["n_listed"][0] = nodes["is_categorical"][0] = 1
    stump = Trees.single(nodes, np.zeros((3, 1)), np.zeros(1, np.int32))
    ensemble = TreeEnsemble.averaging(stump)
    ensemble.check(np.array([1]), n_outputs=1)
    stump.collapse(stump.is_leaf)  # Two-stage traversal cuts off the tops of large trees.
    for n_rows in (1, MIN_ROWS_FOR_SPLIT_WISE, LARGE_BATCH_ROWS):
        ensemble.predict(np.zeros((n_rows, 1)))
    explainer = Explainer(ensemble, [0], n_classes=0)
    for n_rows in (1, 2):  # TreeSHAP has a scalar and a vector kernel.
        explainer.shap_values(np.zeros((n_rows, 1)), 0, None, n_threads=1)
    two_rows = np.array([[0.0], [1.0]])
    design = Design(two_rows, np.zeros(1, np.int64), np.ones(1), has_kernels=False)
    design.model(np.zeros((1, 1)), np.zeros(1), "identity").predict(two_rows)
    append_generated(two_rows, np.zeros((1, 3), np.int64))
    no_words = Vocabulary(np.zeros(0, np.int32), np.ones(2, np.float32))
    TextModel(no_words, np.zeros((0, 1), np.float32)).features_of(hash_strings(["text"])[0])
    join_outcomes(*np.ones((4, 1), np.int64))


@functools.cache
def _table() -> Table:
    return infer_table(read_rows(_ROWS), ReadOptions())


def _streamed() -> StreamedTable:
    write_parquet([_table()], file := io.BytesIO())
    return StreamedTable(StoredTable(file), ThisMachine(HostResources(1, [], n_bytes=2**30)))


def _train_and_predict(table: StreamedTable | None = None, **fields: Any) -> None:
    # With a deadline that has passed, boosting runs one round, which calls all its kernels.
    fields = {"features": _FEATURES} | fields
    request = TrainingRequest(validation=HoldoutValidation(), **fields)
    model = train(plan_training(request, table or _table()), FitContext(deadline=0)).model
    for rows in (_ROWS[:1], _ROWS):
        model.score(model.schema.encode_rows(rows)[0])
