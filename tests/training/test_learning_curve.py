from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import log_loss, root_mean_squared_error

import woodlot
from tests.training.tables import customers, trained
from woodlot.base.context import FitContext
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.training.learning_curve import learning_curve
from woodlot.trees.format import Trees


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_each_point_is_the_loss_of_the_first_rounds(n_classes):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(400, 3))
    # Without an interaction the splines would explain everything, and the curve would be flat.
    targets = values[:, 0] + 2 * np.sign(values[:, 1]) * (values[:, 2] > 0)
    targets += rng.normal(size=400) / 2
    if n_classes:
        targets = np.digitize(targets, [0, 0.8][: n_classes - 1])
    features = FeatureMatrix(values, np.zeros(3, np.int64))
    data = TrainingSet(features, targets, rng.random(400), n_classes, (*range(n_classes),))
    learner = woodlot.AutoClassifier() if n_classes else woodlot.AutoRegressor()
    model, held_out = (
        learner._fit_encoded(data.take(np.arange(300)), FitContext()),
        data.take(np.r_[300:400]),
    )
    curve = learning_curve(learner, model, held_out, 0, 0)
    loss = log_loss if n_classes else root_mean_squared_error
    boosted = model.boosted
    for point in (0, 10, -1):
        trees = boosted.trees.unstack()[: curve.rounds[point]]  # One tree serves all classes.
        shortened = replace(boosted, trees=Trees.concatenate(trees))
        outputs = replace(model, boosted=shortened).predict(values[300:])
        expected = loss(held_out.targets, outputs, sample_weight=held_out.weights)
        assert curve.losses[point] == pytest.approx(expected)
    assert len(trees) == len(boosted.trees)
    assert np.all(np.diff(curve.losses[:15]) < 0)
    assert learning_curve(woodlot.RandomForestRegressor(), model, held_out, 0, 0) is None


@pytest.mark.parametrize(
    ("algorithm", "has_curve"),
    [
        ("extreme_boosting", True),
        ("gradient_boosting", True),
        ("adaboost", True),
        ("cost_sensitive_adaboost", True),
        ("rusboost", True),
        ("easy_ensemble", False),
        ("bagging", False),
    ],
)
def test_one_sequence_of_rounds_has_a_curve_that_ends_at_the_models_loss(algorithm, has_curve):
    fields = {"algorithm": algorithm, "params": {"n_estimators": 5}, "calibration": "none"}
    fields |= {"features": ["income", "plan"], "validation": {"method": "holdout"}}
    scores = trained(customers(), target="churn", **fields).scores
    loss = log_loss(scores.actual == scores.positive_index, scores.scores)
    ends = [curve.losses[-1] for curve in scores.learning_curve]
    assert ends == ([pytest.approx(loss)] if has_curve else [])
