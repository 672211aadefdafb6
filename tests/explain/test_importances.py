"""Impurity, gain and permutation importances."""

import dataclasses

import numpy as np
import pytest
from sklearn.inspection import permutation_importance

from tests.explain.models import ROWS, fitted, prepared
from tests.learners.factories import make
from tests.training.tables import trained
from woodlot import DecisionTreeRegressor, LinearClassifier, LinearRegressor
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.explain.importances import average_importances, permutation_importances
from woodlot.model import archive


def held_out(X, y, n_classes=0, weights=None):
    features = FeatureMatrix(X, np.zeros(X.shape[1], np.int64))
    return TrainingSet(features, y, np.ones(len(y)) if weights is None else weights, n_classes)


def measure(learner, data, columns=(0, 1, 2), n_predictions=10**6, seed=0):
    return permutation_importances(
        learner._predictor, data, columns, n_predictions=n_predictions, seed=seed
    )


@pytest.fixture(scope="module")
def linear_fit():
    X = np.random.default_rng(0).normal(size=(20_000, 3))
    y = 2 * X[:, 0] + X[:, 1]
    return LinearRegressor().fit(X, y), X, y


def test_drops_match_scikit_learn_for_a_rare_class_and_weighted_rows(linear_fit):
    _, X, y = linear_fit
    random = np.random.default_rng(1)
    labels, weights = (y + random.normal(size=len(y)) > 4.5) * 1, 1 + 3.0 * (X[:, 0] > 0)
    learner = LinearClassifier().fit(X, labels)
    theirs = permutation_importance(
        learner, X, labels, scoring="neg_brier_score", sample_weight=weights, random_state=0
    )
    rate = np.average(labels, weights=weights)
    ours = measure(learner, held_out(X, labels, 2, weights))
    assert ours.drops == pytest.approx(theirs.importances_mean / (rate * (1 - rate)), abs=0.08)
    assert ours.drops[0] > 0.5


def test_standard_errors_describe_the_spread_of_small_samples(linear_fit):
    learner, X, y = linear_fit
    runs = [measure(learner, held_out(X, y), n_predictions=600, seed=at) for at in range(100)]
    drops = np.array([run.drops[:2] for run in runs])
    assert runs[0].n_rows == 150
    assert drops.mean(axis=0) == pytest.approx([2 * 4 / 5, 2 * 1 / 5], rel=0.05)
    errors = np.mean([run.standard_errors[:2] for run in runs], axis=0)
    assert errors == pytest.approx(drops.std(axis=0), rel=0.2)
    pooled = average_importances([*runs, None])
    assert pooled.drops[:2] == pytest.approx(drops.mean(axis=0))
    assert pooled.standard_errors[:2] == pytest.approx(errors / 10, rel=0.05)


@pytest.mark.parametrize(
    ("shape", "validation", "n_rows"),
    [
        ((7000, 19), {"method": "holdout"}, 1400),
        ((7000, 19), {"method": "kfold"}, 7000),
        ((5000, 99), {"method": "holdout", "test_size": 0.5}, 2000),
        ((60_000, 2), {"method": "holdout"}, 10_000),
    ],
)
def test_every_held_out_row_is_used_unless_the_table_is_large(shape, validation, n_rows):
    X = np.random.default_rng(0).normal(size=shape)
    columns = {f"x{at}": cells for at, cells in enumerate(X.T)} | {"y": X[:, 0] + X[:, 1]}
    model = trained(columns, target="y", algorithm="linear", validation=validation).model
    assert model.importance_kinds()["permutation"]["rows"] == n_rows


def test_the_features_of_one_column_are_permuted_together(linear_fit):
    _, X, y = linear_fit
    X = np.column_stack([X[:, 0], X[:, 0] - y, X[:, 2]])
    learner = LinearRegressor().fit(X, y)
    assert measure(learner, held_out(X, y), (0, 0, 1)).drops == pytest.approx([2, 0], abs=0.12)


def test_a_tiny_fold_or_a_constant_target_is_skipped(linear_fit):
    learner, X, y = linear_fit
    assert measure(learner, held_out(X[:2], y[:2])) is None
    assert measure(learner, held_out(X, 0 * y)) is None
    assert average_importances([None]) is None


def test_impurity_adds_up_a_columns_splits_and_gain_averages_them():
    rows = [{"a": at % 2, "b": at // 2 % 2, "spend": at % 2 * 2.5 + at // 2 % 2} for at in range(8)]
    model = fitted(DecisionTreeRegressor(), "regression", rows=rows, columns=["a", "b"])
    kinds = model.importance_kinds()
    assert kinds["impurity"] == pytest.approx({"a": 12.5 / 14.5, "b": 2 / 14.5})
    assert kinds["gain"] == pytest.approx({"a": 12.5 / 13.5, "b": 1 / 13.5})


def test_a_linear_model_has_only_permutation_importances_which_survive_a_reload():
    model = fitted(make("LinearRegressor"), "regression")
    data = prepared(ROWS, "spend", model.schema.names)[0]
    columns = model.schema.feature_columns
    measured = permutation_importances(model.predictor, data, columns, n_predictions=3000)
    model = dataclasses.replace(model, permutation=measured)
    kinds = archive.from_bytes(archive.to_bytes(model)).importance_kinds()
    assert kinds == model.importance_kinds()
    assert (kinds["impurity"], kinds["gain"]) == (None, None)
    assert next(iter(kinds["permutation"]["columns"])) == "income"
