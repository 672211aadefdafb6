"""Real tables with gaps, zeros and categories added, and the libraries' models of them."""

import warnings

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine

import woodlot


def _roughened(load):
    X, y = load(return_X_y=True, as_frame=True)
    X, rng = X.iloc[:, :10].copy(), np.random.default_rng(0)

    def binned(position, labels, **options):
        codes = pd.qcut(X.iloc[:, position].rank(method="first"), len(labels), labels=False)
        return pd.Categorical(np.array(labels)[codes], **options)

    added = {
        "town": binned(2, ["York", "NA", "Bath", "Leeds", "Ely", "Hull", "Ayr"]),
        "size": binned(6, ["S", "M", "L"], categories=["S", "M", "L"], ordered=True),
        "store": binned(8, [30, 5, 200, 10, 7]),
        "member": X.iloc[:, 3] > X.iloc[:, 3].median(),
    }
    X = X.drop(columns=X.columns[[2, 3, 6, 8]])
    X -= X.median()
    X = X.mask(rng.random(X.shape) < 0.15, 0.0).assign(**added)
    for name in [*X.columns[:3], "town", "size"]:
        X[name] = X[name].mask(rng.random(len(X)) < 0.1)
    return X, y


TABLES = {
    "binary": _roughened(load_breast_cancer),
    "multiclass": _roughened(load_wine),
    "regression": _roughened(load_diabetes),
}
TABLES["fractions"] = TABLES["regression"][0], TABLES["regression"][1] / 400
CATEGORIES = ["town", "size", "store"]


def as_codes(X):
    """The frame as one array of floats, with pandas' codes for its categories."""
    codes = {name: X[name].cat.codes.replace(-1, np.nan) for name in CATEGORIES}
    return X.assign(**codes).to_numpy(float)


def with_new_gaps(X):
    """The rows, and then the same with gaps in columns that had none."""
    holes = X.mask(np.random.default_rng(1).random(X.shape) < 0.2).assign(member=X["member"])
    return pd.concat([X, holes], ignore_index=True)


def fit_lightgbm(X, y, rounds=12, categorical="auto", **params):
    small = {"min_data_in_leaf": 5, "min_data_per_group": 5, "cat_smooth": 1, "num_leaves": 10}
    params = small | {"verbose": -1, "num_threads": 1} | params
    return lightgbm.train(params, lightgbm.Dataset(X, y, categorical_feature=categorical), rounds)


def matrix(X, y=None, **options):
    return xgboost.DMatrix(X, y, enable_categorical=True, nthread=1, **options)


def fit_xgboost(X, y, rounds=12, **params):
    return xgboost.train({"max_depth": 4, "nthread": 1} | params, matrix(X, y), rounds)


def imported(source, path, **options):
    source.save_model(path)
    return woodlot.load(path, **options)


def quietly(function, *arguments, **options):
    with warnings.catch_warnings(action="ignore"):
        return function(*arguments, **options)


def outputs(model, X):
    """What both libraries' boosters call predictions."""
    if not len(model.classes_):
        return model.predict(X)
    probabilities = model.predict_proba(X)
    return probabilities[:, 1] if len(model.classes_) == 2 else probabilities


def assert_same(model, X, expected, tolerance=1e-6):
    """Many rows, a few rows and JSON rows each take a path of their own."""
    np.testing.assert_allclose(outputs(model, X), expected, rtol=tolerance)
    few = X[:40]
    if isinstance(X, pd.DataFrame):
        few = few.astype(object).where(few.notna(), None).to_dict("records")
    np.testing.assert_allclose(outputs(model, few), expected[:40], rtol=tolerance)


def contributions(model, X):
    """Rows by columns and then the baseline, and each row's explained class."""
    explained = model.explain(X)
    rows = [
        [*map(row.contributions.get, model.feature_names_in_), row.baseline] for row in explained
    ]
    return np.array(rows), [row.label for row in explained]
