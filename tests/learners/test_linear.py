"""Logistic, ridge and lasso regression, with their built-in preprocessing."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from tests.tables import mixed_table, numeric_table, outputs
from woodlot import LinearClassifier, LinearRegressor, WoodlotWarning

EXACT = {"tol": 1e-10, "max_iter": 100_000}


@pytest.mark.parametrize(
    ("task", "ours", "oracle"),
    [
        ("binary", LinearClassifier(C=0.05), LogisticRegression(C=0.05, **EXACT)),
        ("multiclass", LinearClassifier(), LogisticRegression(**EXACT)),
        (
            "multiclass",
            LinearClassifier(penalty="l1", C=0.05),
            LogisticRegression(C=0.05, l1_ratio=1, solver="saga", random_state=0, **EXACT),
        ),
        ("regression", LinearRegressor(alpha=30.0), Ridge(30.0)),
        ("regression", LinearRegressor(penalty="l1", alpha=0.1), Lasso(0.1, **EXACT)),
    ],
)
def test_equals_scikit_learn_on_a_table_prepared_by_hand(task, ours, oracle):
    frame, y = mixed_table(task)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    scaler = StandardScaler().set_output(transform="pandas")
    numbers = scaler.fit_transform(frame[["amount", "visits"]], sample_weight=weights)
    levels = pd.get_dummies(frame[["shop", "plan"]], dummy_na=True)
    prepared = np.hstack([numbers.fillna(0), numbers.isna(), levels]).astype(float)
    expected = outputs(oracle.fit(prepared, y, weights), prepared)
    assert outputs(ours.fit(frame, y, weights), frame) == pytest.approx(expected, abs=3e-3)


def test_with_every_coefficient_zeroed_it_predicts_the_class_priors():
    frame, y = mixed_table("multiclass")
    model = LinearClassifier(penalty="l1", C=1e-4).fit(frame, y)
    assert model.predict_proba(frame)[0] == pytest.approx([0.3, 0.35, 0.35], abs=1e-4)


def test_the_lasso_leaves_useless_columns_out():
    X = np.random.default_rng(0).normal(size=(500, 4))
    model = LinearRegressor(penalty="l1").fit(X, 1e-6 * (3 * X[:, 0] - X[:, 2]))
    assert model.feature_importances_ == pytest.approx([0.75, 0, 0.25, 0], abs=0.02)
    assert model.feature_importances_[[1, 3]].tolist() == [0, 0]


@pytest.mark.parametrize("value", ["trial", None])
def test_unseen_categories_and_new_missing_values_count_as_the_average_row(value):
    frame = pd.DataFrame({"plan": ["basic"] * 90 + ["pro"] * 10})
    model = LinearRegressor().fit(frame, [0.0] * 90 + [10.0] * 10)
    with pytest.warns(WoodlotWarning, match="plan"):
        assert model.predict(pd.DataFrame({"plan": ["pro", value]}))[1] == pytest.approx(1)


def test_thousands_of_categories():
    shops = np.arange(20_000) % 4000
    frame = pd.DataFrame({"shop": [f"s{shop}" for shop in shops]})
    assert LinearClassifier().fit(frame, shops % 2).score(frame, shops % 2) == 1


@pytest.mark.parametrize("unit", [1e-300, 1e300])
def test_a_columns_unit_does_not_matter(unit):
    X, y, _ = numeric_table("binary")
    expected = LinearClassifier().fit(X, y).predict_proba(X)
    model = LinearClassifier().fit(X * unit, y)
    assert model.predict_proba(X * unit) == pytest.approx(expected)
    assert np.isfinite(model.predict_proba(np.full((1, 5), 1e307))).all()


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_neither_blas_threads_nor_the_batch_change_a_bit(task):
    X, y, weights = numeric_table(task, 30_000, missing=0.1)
    learner = LinearRegressor() if task == "regression" else LinearClassifier()
    results = []
    for n_threads in (1, 4):
        with threadpool_limits(n_threads):
            results.append(outputs(learner.fit(X, y, weights), X))
    assert np.array_equal(*results)
    alone = np.concatenate([outputs(learner, X[row : row + 1]) for row in range(20)])
    assert np.array_equal(alone, results[0][:20])


def test_a_class_without_weight_is_never_predicted():
    X, y, _ = numeric_table("multiclass")
    probabilities = LinearClassifier().fit(X, y, 1.0 * (y != 1)).predict_proba(X)
    expected = LinearClassifier().fit(X[y != 1], y[y != 1]).predict_proba(X)
    assert not probabilities[:, 1].any()
    assert probabilities[:, [0, 2]] == pytest.approx(expected)


def test_a_fit_that_does_not_converge_gives_a_woodlot_warning():
    random = np.random.default_rng(0)
    X = random.normal(size=(40, 1)) + 1e-3 * random.normal(size=(40, 5))
    with pytest.warns(WoodlotWarning, match="stronger penalty"):
        LinearRegressor(penalty="l1", alpha=1e-9).fit(X, X[:, 0] - X[:, 1])
