"""LightGBM's files, against LightGBM's own predictions."""

import re

import lightgbm
import numpy as np
import pandas as pd
import pytest

import woodlot
from tests.model.importing.sources import (
    TABLES,
    as_codes,
    assert_same,
    contributions,
    fit_lightgbm,
    imported,
    outputs,
    quietly,
    with_new_gaps,
)
from woodlot import InputError, WoodlotWarning

X, Y = TABLES["regression"]
EXACT = 1e-12


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.txt"


def squared_error(scores, data):
    return scores - data.get_label(), np.ones(len(scores))


@pytest.mark.parametrize(
    ("table", "params"),
    [
        ("binary", {"objective": "binary"}),
        ("binary", {"objective": "binary", "sigmoid": 0.6}),
        ("binary", {"objective": "binary", "boosting": "dart", "drop_rate": 0.5}),
        ("binary", {"objective": "binary", "boosting": "rf", "feature_fraction": 0.5}),
        ("multiclass", {"objective": "multiclass", "num_class": 3}),
        ("multiclass", {"objective": "multiclassova", "num_class": 3, "sigmoid": 2}),
        (
            "multiclass",
            {"objective": "multiclass", "num_class": 3, "boosting": "rf", "feature_fraction": 0.5},
        ),
        ("fractions", {"objective": "cross_entropy"}),
        ("regression", {"reg_sqrt": True}),
        ("regression", {"objective": squared_error}),
        ("regression", {"boosting": "rf", "feature_fraction": 0.5}),
        ("regression", {"zero_as_missing": True}),
        ("regression", {"use_missing": False}),
        ("regression", {"max_cat_to_onehot": 10}),
        ("regression", {"min_data_in_leaf": 1000}),
        *(
            ("regression", {"objective": name})
            for name in [
                "l2",
                "l1",
                "huber",
                "fair",
                "mape",
                "quantile",
                "poisson",
                "gamma",
                "tweedie",
            ]
        ),
    ],
    # A function's address differs between processes, and xdist needs equal names in all of them.
    ids=lambda value: str(value).replace(str(squared_error), "custom"),
)
def test_predictions_equal_lightgbms(path, table, params):
    X, y = TABLES[table]
    booster, rows = fit_lightgbm(X, y, **params), with_new_gaps(X)
    assert_same(imported(booster, path), rows, booster.predict(rows), EXACT)


@pytest.mark.parametrize("objective", ["multiclass", "multiclassova"])
def test_two_classes_may_have_a_score_each(path, objective):
    X, y = TABLES["binary"]
    booster = fit_lightgbm(X, y, objective=objective, num_class=2)
    model = imported(booster, path)
    np.testing.assert_allclose(model.predict_proba(X), booster.predict(X), EXACT)
    log_odds = np.log(booster.predict(X[:5])[:, 1] / (1 - booster.predict(X[:5])[:, 1]))
    np.testing.assert_allclose(contributions(model, X[:5])[0].sum(axis=1), log_odds)


@pytest.mark.parametrize(
    ("table", "params"),
    [
        ("binary", {"objective": "binary", "zero_as_missing": True}),
        ("multiclass", {"objective": "multiclass", "num_class": 3}),
        ("regression", {"objective": "poisson"}),
    ],
)
def test_explanations_and_importances_equal_lightgbms(path, table, params):
    X, y = TABLES[table]
    booster = fit_lightgbm(X, y, **params)
    model = imported(booster, path)
    ours, labels = contributions(model, X)
    theirs = booster.predict(X, pred_contrib=True).reshape(len(X), -1, X.shape[1] + 1)
    np.testing.assert_allclose(
        ours, theirs[np.arange(len(X)), labels if table == "multiclass" else 0], atol=1e-9
    )
    gains = booster.feature_importance("gain")
    importances = [model.importances()[name] for name in booster.feature_name()]
    np.testing.assert_allclose(importances, gains / gains.sum(), atol=1e-5)


@pytest.mark.parametrize("params", [{}, {"zero_as_missing": True}, {"use_missing": False}], ids=str)
def test_values_on_and_beside_a_threshold_or_zero(path, params):
    values = as_codes(X)
    booster = fit_lightgbm(values, Y, **params)
    edges = [*booster.trees_to_dataframe()["threshold"].dropna(), 0, 1e-40, -1e-40]
    edges = np.array([*edges, *np.float32([1e-35, -1e-35])], float)
    edges = np.concatenate([edges, np.nextafter(edges, -1e9), np.nextafter(edges, 1e9)])
    rows = np.repeat(edges[np.abs(edges) < 1e300, None], values.shape[1], axis=1)
    model = imported(booster, path)
    assert model.feature_names_in_[0] == "Column_0"
    assert_same(model, rows, booster.predict(rows), EXACT)


def test_infinite_values_and_splits_of_the_missing_alone(path):
    values = as_codes(X)
    values[Y > 250, 0], values[Y < 60, 0], values[(Y > 100) & (Y < 150), 5] = (
        np.inf,
        -np.inf,
        np.nan,
    )
    booster = fit_lightgbm(values, Y)
    assert_same(imported(booster, path), values, booster.predict(values), EXACT)


def test_unseen_categories_and_other_spellings_go_where_lightgbm_sends_them(path):
    booster = fit_lightgbm(X, Y)
    new = {"town": ["Oslo", "LEEDS"], "size": ["XL", "m"], "store": [6, -1]}
    rows = X.assign(**{name: pd.Categorical(each * (len(X) // 2)) for name, each in new.items()})
    model = imported(booster, path)
    with pytest.warns(WoodlotWarning, match="not seen in training"):
        assert_same(model, rows, quietly(booster.predict, rows), EXACT)
    theirs = quietly(booster.predict, rows, pred_contrib=True)
    np.testing.assert_allclose(quietly(contributions, model, rows)[0], theirs, atol=1e-9)


def test_padded_and_empty_categories_stay_apart(path):
    rows = X.assign(town=X["town"].cat.rename_categories({"Ayr": "", "Bath": " York"}))
    booster = fit_lightgbm(rows, Y)
    assert_same(imported(booster, path), rows, booster.predict(rows), EXACT)


def test_codes_without_names(path):
    values = as_codes(X)
    values[:, 6] *= 1000
    booster = fit_lightgbm(values, Y, categorical=[6, 8])
    with pytest.warns(WoodlotWarning, match="'Column_6'.*integer codes"):
        model = imported(booster, path)
    values[:30, 6], values[30:60, 8] = np.resize([-1, 7, 10**6], 30), 99
    with pytest.warns(WoodlotWarning, match="not among the codes"):
        assert_same(model, values, booster.predict(values), EXACT)
    with pytest.raises(InputError, match=r"'York'.*`categories`"):
        model.predict([dict.fromkeys(model.feature_names_in_, 0) | {"Column_6": "York"}])


def test_names_can_be_given_for_an_array(path):
    booster = fit_lightgbm(as_codes(X), Y, categorical=[6, 8])
    names = {name: X[name].cat.categories for name in ("town", "size", "store")}
    model = imported(booster, path, columns=X.columns, categories=names)
    assert_same(model, X[X.columns[::-1]], booster.predict(as_codes(X)), EXACT)
    with pytest.raises(InputError, match="uses the code 6"):
        woodlot.load(path, categories={"Column_6": ["York", "Bath"]})


def test_a_list_that_fits_two_columns_needs_its_column_named(path):
    rows = X.assign(size=X["size"].cat.rename_categories([10, 20, 30]))
    rows.insert(7, "children", Y.astype(int) % 3)
    booster = fit_lightgbm(rows, Y)
    with pytest.raises(InputError, match=r"'children'.*'size'.*`categories`"):
        imported(booster, path)
    with pytest.raises(InputError, match="another order"):
        woodlot.load(path, categories={"size": [30, 20, 10]})
    assert_same(
        woodlot.load(path, categories={"size": [10, 20, 30]}), rows, booster.predict(rows), EXACT
    )


def test_a_constant_categorical_column_takes_its_category(path):
    rows = X.assign(country=pd.Categorical(["UK"] * len(X)), open=pd.Categorical(Y > 150))
    booster = fit_lightgbm(rows, Y)
    assert_same(imported(booster, path), rows, booster.predict(rows), EXACT)


def test_an_early_stopped_estimator_with_labels(path):
    X, y = TABLES["binary"]
    estimator = lightgbm.LGBMClassifier(learning_rate=0.5, verbose=-1, n_jobs=1)
    stop = lightgbm.early_stopping(3, verbose=False)
    quietly(estimator.fit, X[::2], y[::2], eval_set=[(X[1::2], y[1::2])], callbacks=[stop])
    model = imported(estimator.booster_, path, classes=["malignant", "benign"])
    assert (model.classes_.tolist(), model.positive_class) == (["benign", "malignant"], "benign")
    np.testing.assert_allclose(
        model.predict_proba(X)[:, ::-1], estimator.predict_proba(X), atol=EXACT
    )
    assert_same(
        woodlot.load(path, iterations=2), X, estimator.predict_proba(X, num_iteration=2)[:, 1]
    )


def test_the_objective_keeps_its_parameter(path):
    model = imported(fit_lightgbm(X, Y, 1, objective="quantile", alpha=0.2), path)
    assert (model.objective["name"], model.objective["params"]) == ("quantile", {"level": 0.2})


def test_a_file_of_release_2(path):
    booster = fit_lightgbm(X, Y)
    text = re.sub(r"(\w+_weight|is_linear)=.*\n", "", booster.model_to_string())
    text = re.sub(r"(?s)parameters:.*end of parameters|end of trees", "", text)
    path.write_text(
        text.replace("=v4", "=v2").replace("feature_importances", "feature importances")
    )
    np.testing.assert_allclose(outputs(woodlot.load(path), X), booster.predict(X), EXACT)


def test_what_cannot_be_represented_is_named(path):
    values, quiet = as_codes(X), {"verbose": -1, "num_threads": 1}
    ranked = lightgbm.Dataset(values, Y // 100, group=[len(Y)])
    zeros = lightgbm.Dataset(values, Y, params={"zero_as_missing": True})
    boosters = {
        "ranking": lightgbm.train(quiet | {"objective": "lambdarank"}, ranked, 1),
        "linear leaves": fit_lightgbm(values, Y, 2, linear_tree=True),
        "cross_entropy_lambda": fit_lightgbm(values, Y / 400, 1, objective="xentlambda"),
        "zero as missing": lightgbm.train(quiet, zeros, 40, init_model=fit_lightgbm(values, Y, 40)),
    }
    for name, booster in boosters.items():
        with pytest.raises(InputError, match=name) as caught:
            imported(booster, path)
        assert caught.value.code == "unsupported_model"
