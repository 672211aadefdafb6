"""Small instances of every learner in the catalogue, and a tree that records its training sets."""

from contextlib import contextmanager
from typing import ClassVar

import numpy as np

import woodlot
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.training.catalogue import ALGORITHMS

LEARNERS = {
    learner.__name__: learner
    for entry in ALGORITHMS.values()
    for learner in entry.learners.values()
}
NAMES = sorted(LEARNERS)


def make(name, max_trees=30, **parameters):
    """A seeded learner of the named class, with settings that make it quick to fit."""
    learner = LEARNERS[name](random_state=0, **parameters)
    settings = learner.get_params(deep=False)
    for count in settings.keys() & {"n_estimators", "n_rounds"}:
        learner.set_params(**{count: min(settings[count] or max_trees, max_trees)})
    if "learning_rate" in settings:
        learner.set_params(learning_rate=max(learner.learning_rate or 0, 0.3))
    if settings.get("estimators", ()) is None:
        suffix = "Classifier" if name.endswith("Classifier") else "Regressor"
        members = [(prefix, make(prefix + suffix)) for prefix in ("DecisionTree", "Linear")]
        learner.set_params(estimators=members)
    if "cv" in settings and "cv" not in parameters:
        learner.set_params(cv=3)
    return learner


class RecordingTree(woodlot.DecisionTreeClassifier):
    """An ensemble member that records each training set that it is given."""

    fits: ClassVar[list] = []

    def _fit_encoded(self, data, context):
        RecordingTree.fits.append(data)
        return super()._fit_encoded(data, context)


@contextmanager
def rows_seen():
    """Collect the training sets that every `RecordingTree` is fitted on."""
    RecordingTree.fits = []
    yield RecordingTree.fits


def with_row_numbers(n_rows):
    """Two classes, and one feature that is the row's number."""
    features = FeatureMatrix(np.arange(n_rows, dtype=float)[:, None], np.zeros(1, np.int64))
    return TrainingSet(features, np.arange(n_rows) % 2, np.ones(n_rows), 2, (0, 1))
