"""YDF and oneDAL, two libraries that are built for fast prediction, as rivals on numeric tables.

Each is left out where it is not installed. oneDAL runs only on x86.
"""

from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.base import clone

from benchmarks.comparison import Rival


def boosting_engines(xgboost: Any, threads: int) -> list[Rival]:
    """YDF's boosting with `xgboost`'s settings, and oneDAL on `xgboost`'s own trees."""
    rivals = []
    if find_spec("ydf"):
        settings = {
            "num_trees": xgboost.n_estimators,
            "max_depth": xgboost.max_depth + 1,  # YDF counts the root.
            "shrinkage": xgboost.learning_rate,
            "early_stopping": "NONE",
            "validation_ratio": 0.0,
        }
        rivals.append(Rival("YDF", _Ydf("GradientBoostedTreesLearner", settings, threads)))
    if find_spec("daal4py"):
        rivals.append(Rival("oneDAL", _ConvertedToOneDal(clone(xgboost), threads)))
    return rivals


def forest_engines(n_trees: int, threads: int) -> list[Rival]:
    """Each library's own forest of full trees."""
    rivals = []
    if find_spec("ydf"):
        settings = {
            "num_trees": n_trees,
            "max_depth": -1,
            "min_examples": 1,
            "winner_take_all": False,
            "compute_oob_performances": False,
        }
        rivals.append(Rival("YDF", _Ydf("RandomForestLearner", settings, threads)))
    if find_spec("sklearnex"):
        from sklearnex.ensemble import RandomForestClassifier

        forest = RandomForestClassifier(n_trees, n_jobs=threads, random_state=0)
        rivals.append(Rival("oneDAL", forest))
    return rivals


class _Ydf:
    def __init__(self, learner: str, settings: dict[str, Any], threads: int) -> None:
        self._learner, self._settings, self._threads = learner, settings, threads

    def fit(self, features: np.ndarray, labels: np.ndarray) -> None:
        import ydf

        learner = getattr(ydf, self._learner)("y", num_threads=self._threads, **self._settings)
        self._model = learner.train({"x": features, "y": labels}, verbose=0)

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        positive = self._model.predict({"x": features}, num_threads=self._threads)
        return np.broadcast_to(positive[:, None], (len(positive), 2))  # Only the second is scored.


class _ConvertedToOneDal:
    def __init__(self, xgboost: Any, threads: int) -> None:
        self._xgboost, self._threads = xgboost, threads

    def fit(self, features: np.ndarray, labels: np.ndarray) -> None:
        import daal4py.mb

        daal4py.daalinit(self._threads)
        self._model = daal4py.mb.convert_model(self._xgboost.fit(features, labels).get_booster())

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        return self._model.predict_proba(features)
