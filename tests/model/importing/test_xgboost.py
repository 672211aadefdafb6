"""XGBoost's files, against XGBoost's own predictions."""

import json

import numpy as np
import pytest
import xgboost
from scipy.special import expit

import woodlot
from tests.model.importing.sources import (
    CATEGORIES,
    TABLES,
    as_codes,
    assert_same,
    contributions,
    fit_xgboost,
    imported,
    matrix,
    quietly,
    with_new_gaps,
)
from woodlot import InputError, WoodlotWarning

X, Y = TABLES["regression"]
TYPES = ["c" if name in CATEGORIES else "q" for name in X]
SOFTMAX = {"objective": "multi:softprob", "num_class": 3}
LOSSES = [
    "squarederror",
    "squaredlogerror",
    "absoluteerror",
    "pseudohubererror",
    "gamma",
    "tweedie",
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@pytest.mark.parametrize(
    ("table", "params"),
    [
        ("binary", {"objective": "binary:logistic"}),
        ("binary", {"objective": "binary:logistic", "base_score": 0.2, "max_cat_to_onehot": 10}),
        ("binary", {"objective": "binary:logistic", "booster": "dart", "rate_drop": 0.4}),
        ("multiclass", SOFTMAX),
        ("multiclass", SOFTMAX | {"base_score": 0.3, "num_parallel_tree": 3, "subsample": 0.6}),
        ("fractions", {"objective": "reg:logistic"}),
        ("regression", {"objective": "count:poisson"}),
        ("regression", {"objective": "reg:quantileerror", "quantile_alpha": 0.8}),
        ("regression", {"min_child_weight": 1000}),
        *(("regression", {"objective": f"reg:{name}"}) for name in LOSSES),
    ],
    ids=str,
)
def test_predictions_equal_xgboosts(tmp_path, table, params):
    X, y = TABLES[table]
    booster, rows = fit_xgboost(X, y, **params), with_new_gaps(X)
    for name in ("model.json", "model.ubj"):
        assert_same(imported(booster, tmp_path / name), rows, booster.predict(matrix(rows)))


def test_objectives_without_probabilities_get_them(path):
    X, y = TABLES["binary"]
    booster = fit_xgboost(X, y, objective="binary:logitraw", base_score=0.3)
    assert_same(imported(booster, path), X, expit(booster.predict(matrix(X))))
    X, y = TABLES["multiclass"]
    booster, labels = (
        fit_xgboost(X, y, objective="multi:softmax", num_class=3),
        np.array(["c", "a", "b"]),
    )
    predicted = imported(booster, path, classes=labels).predict(X)
    assert predicted.tolist() == labels[booster.predict(matrix(X)).astype(int)].tolist()


def test_sums_round_as_in_float32(path):
    booster = fit_xgboost(X, (Y - 150) * 1e4, 300, max_depth=2)
    assert_same(imported(booster, path), X, booster.predict(matrix(X)), tolerance=0)


def test_values_on_and_beside_a_float32_threshold(path):
    booster = fit_xgboost(as_codes(X), Y)
    splits = booster.trees_to_dataframe()["Split"].dropna().to_numpy(np.float32)
    middles = (splits.astype(float) + np.nextafter(splits, np.float32(-1e9))) / 2
    edges = np.concatenate([splits, middles])
    edges = np.concatenate([edges, np.nextafter(edges, -1e9), np.nextafter(edges, 1e9)])
    rows = np.repeat(edges[:, None], X.shape[1], axis=1)
    assert_same(imported(booster, path), rows, booster.predict(matrix(rows)), tolerance=0)


@pytest.mark.parametrize(
    ("table", "params"), [("binary", {"objective": "binary:logistic"}), ("multiclass", SOFTMAX)]
)
def test_explanations_and_importances_equal_xgboosts(path, table, params):
    X, y = TABLES[table]
    booster = fit_xgboost(X, y, **params)
    model = imported(booster, path)
    ours, labels = contributions(model, X)
    theirs = booster.predict(matrix(X), pred_contribs=True).reshape(len(X), -1, X.shape[1] + 1)
    np.testing.assert_allclose(
        ours, theirs[np.arange(len(X)), labels if table == "multiclass" else 0], atol=1e-5
    )
    gains = booster.get_score(importance_type="total_gain")
    shares = {name: gains.get(name, 0) / sum(gains.values()) for name in X}
    assert model.importances() == pytest.approx(shares, abs=1e-5)


def test_pruned_nodes_are_left_out(path):
    booster = fit_xgboost(as_codes(X), Y, tree_method="exact", gamma=8000, max_depth=6)
    assert_same(imported(booster, path), as_codes(X), booster.predict(matrix(as_codes(X))))
    trees = json.loads(path.read_text())["learner"]["gradient_booster"]["model"]["trees"]
    assert any(tree["tree_param"]["num_deleted"] != "0" for tree in trees)


@pytest.mark.parametrize("parallel", [1, 2])
def test_early_stopping_follows_the_object_that_saved_the_file(path, parallel):
    X, y = TABLES["multiclass"]
    estimator = xgboost.XGBClassifier(
        early_stopping_rounds=3,
        learning_rate=1,
        num_parallel_tree=parallel,
        enable_categorical=True,
        n_jobs=1,
    ).fit(X[::2], y[::2], eval_set=[(X[1::2], y[1::2])], verbose=False)
    assert_same(imported(estimator, path), X, estimator.predict_proba(X))
    booster, n_best = estimator.get_booster(), estimator.best_iteration + 1
    with pytest.warns(WoodlotWarning, match=f"set `iterations` to {n_best}"):
        assert_same(imported(booster, path), X, booster.predict(matrix(X)))
    assert_same(woodlot.load(path, iterations=n_best), X, estimator.predict_proba(X))


@pytest.mark.parametrize("missing", [-999.9, 0, 2])
def test_another_number_may_stand_for_missing(path, missing):
    rows = X.assign(**{name: X[name].fillna(missing) for name in X.columns[:3]})
    estimator = xgboost.XGBRegressor(
        n_estimators=12, missing=missing, enable_categorical=True, n_jobs=1
    )
    estimator.fit(rows, Y)
    assert_same(imported(estimator, path, missing=missing), rows, estimator.predict(rows))


def test_codes_without_names(path):
    values = np.nan_to_num(as_codes(X), nan=-5)
    estimator = xgboost.XGBRegressor(
        n_estimators=12, missing=-5, feature_types=TYPES, enable_categorical=True, n_jobs=1
    )
    with pytest.warns(WoodlotWarning, match="'f6'.*integer codes"):
        model = imported(estimator.fit(values, Y), path, missing=-5)
    values[:90, 6], values[90:200, 8] = np.resize([-1, 7, 10**6], 90), 99
    with pytest.warns(WoodlotWarning, match="not among the codes"):
        assert_same(model, values, estimator.predict(values))


def test_names_that_xgboost_garbles_are_not_used(path):
    rows = X.assign(town=X["town"].cat.rename_categories({"Ayr": "Évry"}))
    booster = fit_xgboost(rows, Y)
    with pytest.warns(WoodlotWarning, match="no usable names for the categories of 'town'"):
        model = imported(booster, path)
    with pytest.raises(InputError, match="`categories`"):
        model.predict(rows)
    model = woodlot.load(path, categories={"town": rows["town"].cat.categories})
    assert_same(model, rows, booster.predict(matrix(rows)))


def test_a_file_of_release_1(path):
    X, y = TABLES["binary"]
    values = np.nan_to_num(as_codes(X), nan=-999)
    estimator = xgboost.XGBClassifier(n_estimators=5, missing=-999, base_score=0.4, n_jobs=1)
    estimator.fit(values, y).save_model(path)
    learner = json.loads(path.read_text())["learner"]
    saved = {"missing": -999, "_le": {"classes_": ["ill", "well"]}, "gamma": float("nan")}
    learner["attributes"] = {"scikit_learn": json.dumps(saved)}
    learner["learner_model_param"] = {"base_score": "4E-1", "num_class": "0", "num_feature": "10"}
    model = learner["gradient_booster"]["model"]
    del learner["feature_names"], learner["feature_types"], model["cats"]
    del model["gbtree_model_param"]["num_parallel_tree"]
    for tree in model["trees"]:
        tree["default_left"] = list(map(bool, tree["default_left"]))
        for key in [key for key in tree if key.startswith(("categories", "split_type"))]:
            del tree[key]
    path.write_text(json.dumps({"learner": learner, "version": [1, 0, 2]}))
    model = woodlot.load(path)
    assert model.positive_class == "well"
    assert_same(model, values, estimator.predict_proba(values)[:, 1])


@pytest.mark.parametrize(
    ("named", "y", "params"),
    [
        ("ranking", Y // 100, {"objective": "rank:ndcg"}),
        ("survival", Y, {"objective": "survival:cox"}),
        ("binary:hinge", Y > 150, {"objective": "binary:hinge"}),
        ("gblinear", Y, {"booster": "gblinear"}),
        ("several targets", np.column_stack([Y, -Y]), {}),
        (
            "quantiles",
            Y,
            {"objective": "reg:quantileerror", "quantile_alpha": np.array([0.1, 0.9])},
        ),
        ("vector leaves", Y % 3, SOFTMAX | {"multi_strategy": "multi_output_tree"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_represented_is_named(path, named, y, params):
    with pytest.raises(InputError, match=named) as caught:
        imported(quietly(fit_xgboost, as_codes(X), y, 1, **params), path)
    assert caught.value.code == "unsupported_model"
