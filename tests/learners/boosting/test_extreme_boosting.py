import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from scipy.special import expit

from tests.tables import TASKS, mixed_table, numeric_table, outputs
from tests.trees.naive import best_gain
from woodlot import ExtremeBoostingClassifier, ExtremeBoostingRegressor, InputError
from woodlot.base.context import FitContext
from woodlot.estimator import encode_training_set
from woodlot.learners.boosting.rounds import with_class_balance_of
from woodlot.trees.boosting import in_kernel, memory_rows, tree_methods

METHODS = ["hist", "approx", "exact"]
TEXTBOOK = {"learning_rate": 0.3, "max_depth": 6, "base_score": 0.5}


def booster(task, **parameters):
    kind = ExtremeBoostingRegressor if task == "regression" else ExtremeBoostingClassifier
    return kind(**{"random_state": 0} | parameters)


def xgboost_outputs(task, X, y, weights, **parameters):
    kind = xgboost.XGBRegressor if task == "regression" else xgboost.XGBClassifier
    return outputs(kind(n_jobs=1, **parameters).fit(X, y, sample_weight=weights), X)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("missing", [0.0, 0.1])
@pytest.mark.parametrize(
    "settings",
    [{}, {"reg_lambda": 7.0}, {"reg_alpha": 0.8}, {"gamma": 2.5}, {"min_child_weight": 6.0}],
    ids=str,
)
@pytest.mark.parametrize(("method", "n_rows"), [("exact", 900), ("hist", 250)])
def test_with_a_candidate_for_each_value_it_matches_xgboosts_exact_method(
    task, missing, settings, method, n_rows
):
    X, y, weights = numeric_table(task, n_rows, missing=missing)
    settings = TEXTBOOK | {"n_estimators": 4, "max_depth": 4} | settings
    expected = xgboost_outputs(task, X, y, weights, tree_method="exact", **settings)
    assert np.allclose(
        outputs(booster(task, tree_method=method, **settings).fit(X, y, weights), X),
        expected,
        atol=1e-5,
    )


@pytest.mark.parametrize("grow_policy", ["depthwise", "lossguide"])
def test_leaf_limits_match_xgboost(grow_policy):
    X, y, weights = numeric_table("regression", 250)
    X = X.round(1)
    settings = TEXTBOOK | {"n_estimators": 3, "max_depth": 0, "max_leaves": 11}
    ours = booster("regression", grow_policy=grow_policy, **settings).fit(X, y, weights)
    expected = xgboost_outputs("regression", X, y, weights, grow_policy=grow_policy, **settings)
    assert np.allclose(ours.predict(X), expected, atol=1e-5)


def test_similarity_gain_and_leaf_values_of_a_worked_example():
    # From a base of 1 the residuals are -9 | 5, 7.
    X, y = [[1], [2], [3]], [-8, 6, 8]
    model = booster("regression", n_estimators=1, learning_rate=0.5, max_depth=1, base_score=1.0)
    root = model.fit(X, y)._predictor.trees.nodes[0]
    assert root["gain"] == pytest.approx(81 / 2 + 144 / 3 - 9 / 4)
    assert model.predict(X) == pytest.approx([1 - 0.5 * 9 / 2, 1 + 0.5 * 12 / 3, 1 + 0.5 * 12 / 3])


@pytest.mark.parametrize(("min_child_weight", "log_odds"), [(0.5, 1 / 1.5), (0.51, 0.0)])
def test_cover_is_the_sum_of_hessians(min_child_weight, log_odds):
    # At a probability of one half, two rows have G = -1 and H = 0.5.
    X, y = [[0], [0], [1], [1]], [0, 0, 1, 1]
    model = booster("binary", n_estimators=1, learning_rate=1.0, min_child_weight=min_child_weight)
    assert model.fit(X, y).predict_proba([[1]])[0, 1] == pytest.approx(expit(log_odds))


@pytest.mark.parametrize(("gamma", "n_leaves"), [(5.0, 4), (1000.0, 1)])
def test_gamma_spares_a_weak_split_above_a_strong_one(gamma, n_leaves):
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [10, -10, -9, 11]
    model = booster("regression", n_estimators=1, reg_lambda=0.0, gamma=gamma).fit(X, y)
    trees = model._predictor.trees
    assert trees.nodes["gain"][0] < gamma
    assert trees.is_leaf.sum() == n_leaves


@pytest.mark.parametrize("columns", [["shop"], ["plan"], ["visits"]])
@pytest.mark.parametrize("seed", range(3))
def test_the_root_split_is_the_best_of_all_subsets_and_missing_sides(columns, seed):
    frame, y = mixed_table("regression", 120, seed, n_shops=7)
    model = booster("regression", n_estimators=1, reg_lambda=0.0, base_score=0.0)
    features = model.fit(frame[columns], y)._schema.encode(frame[columns])[0]
    expected = best_gain(
        features.values, features.category_counts, lambda rows: y[rows].sum() ** 2 / rows.sum()
    )
    assert model._predictor.trees.nodes["gain"][0] == pytest.approx(expected)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("n_shops", [12, 600])
@pytest.mark.parametrize("method", METHODS)
def test_the_loss_that_stops_training_is_the_stored_models(task, n_shops, method):
    frame, y = mixed_table(task, 1500, n_shops=n_shops)
    model = booster(task, learning_rate=0.4, subsample=0.7, gamma=0.5, early_stopping_rounds=4)
    model.set_params(tree_method=method, n_estimators=300)
    data = encode_training_set(model, frame, y, classify=task != "regression")
    kept, held = data.take(np.arange(1000)), data.take(np.arange(1000, 1500))
    predicted = model._boost(kept, held, FitContext()).predict(held.features.values)

    if task == "regression":
        errors = (predicted[:, 0] - held.targets) ** 2
    else:
        errors = -np.log(predicted[np.arange(500), held.targets])
    losses = model.validation_losses_
    assert len(losses) == model.best_iteration_ + 5 < model.n_estimators
    assert np.average(errors, weights=with_class_balance_of(kept, held).weights) == pytest.approx(
        min(losses)
    )


def test_rows_left_out_of_a_round_still_get_its_tree():
    frame = pd.DataFrame({"shop": ["a", "b"] * 200})
    y = np.tile([0.0, 10.0], 200)
    model = booster("regression", n_estimators=40, learning_rate=0.5, subsample=0.3).fit(frame, y)
    assert model.predict(frame) == pytest.approx(y, abs=1e-6)


@pytest.mark.parametrize("scope", ["bytree", "bylevel", "bynode"])
def test_column_sampling_has_its_own_scope(scope):
    X, y, _ = numeric_table("regression", 600)
    model = booster("regression", n_estimators=12, max_depth=2, **{f"colsample_{scope}": 0.2})
    full_trees = [t for t in model.fit(X, y)._predictor.trees.unstack() if len(t.nodes) == 7]
    root, left, right = np.array([tree.nodes["feature"][:3] for tree in full_trees]).T
    assert len(set(root)) > 1
    assert (left == right).all() == (scope != "bynode")
    assert (root == left).all() == (scope == "bytree")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n_rows", [50, 3000, 20_000])
def test_threads_and_batches_do_not_change_the_model(monkeypatch, method, n_rows):
    frame, y = mixed_table("binary", n_rows)
    weights = np.random.default_rng(0).uniform(0.5, 2, n_rows)
    model = booster("binary", tree_method=method, n_estimators=3, max_depth=8, min_child_weight=0)
    model.set_params(subsample=0.9, colsample_bynode=0.8)
    expected = model.set_params(n_jobs=1).fit(frame, y, weights)._predictor.trees
    monkeypatch.setattr(memory_rows, "MIN_SHARD_CELLS", 1)
    for n_jobs, batch_bytes in [(3, 2**26), (7, 1), (1, 1)]:
        monkeypatch.setattr(tree_methods, "_BATCH_BYTES", batch_bytes)
        trees = model.set_params(n_jobs=n_jobs).fit(frame, y, weights)._predictor.trees
        assert trees.nodes.tobytes() == expected.nodes.tobytes()
        assert np.array_equal(trees.values, expected.values)


@pytest.mark.parametrize("task", TASKS)
def test_packed_gradients_of_a_large_table_match_xgboost(task):
    X, y, weights = numeric_table(task, 40_000)
    X, settings = X.round(), TEXTBOOK | {"n_estimators": 3, "max_depth": 3}
    expected = xgboost_outputs(task, X, y, weights, tree_method="exact", **settings)
    assert np.allclose(
        outputs(booster(task, **settings).fit(X, y, weights), X), expected, atol=1e-4
    )


@pytest.mark.parametrize("extreme", ["target", "weight"])
def test_an_extreme_row_does_not_round_the_others_away(extreme):
    X = (np.arange(12_000) % 2).astype(float)[:, None]
    y, weights = X[:, 0].copy(), np.ones(len(X))
    X[0], y[0], weights[0] = (2, 1e9, 1) if extreme == "target" else (2, 5, 1e9)
    model = booster("regression", n_estimators=1, learning_rate=1.0, reg_lambda=0.0, base_score=0.0)
    assert model.set_params(max_depth=2).fit(X, y, weights).predict([[1]]) == pytest.approx(
        1, abs=1e-3
    )


def test_approx_puts_its_candidates_where_the_hessians_are_large():
    X = np.linspace(0, 1, 5000)[:, None]
    y = X[:, 0] > 0.6137
    errors = {
        method: 1
        - booster("binary", tree_method=method, max_bins=8, n_estimators=40, learning_rate=0.5)
        .fit(X, y)
        .score(X, y)
        for method in ("hist", "approx")
    }
    assert errors["hist"] > 0.01
    assert errors["approx"] < 0.002


@pytest.mark.parametrize("task", TASKS)
def test_approx_scores_as_well_as_xgboosts(task):
    X, y, _ = numeric_table(task, 5000, missing=0.05)
    settings = {"tree_method": "approx", "n_estimators": 20, "learning_rate": 0.3, "max_depth": 4}
    kind = xgboost.XGBRegressor if task == "regression" else xgboost.XGBClassifier
    models = booster(task, max_bins=32, **settings), kind(max_bin=32, n_jobs=1, **settings)
    ours, theirs = (m.fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) for m in models)
    assert ours >= theirs - 0.015


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("task", ["binary", "regression"])
def test_monotone_constraints_hold_along_every_row(method, task):
    X, y, _ = numeric_table(task, 600, missing=0.05)
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = booster(task, tree_method=method, n_estimators=15, learning_rate=0.4, gamma=0.3)

    def steps(column):
        grid = frame.loc[np.repeat(frame.index[:40], 50)].copy()
        grid[column] = np.tile(np.linspace(-3, 3, 50), 40)
        return np.diff(outputs(model, grid).reshape(40, 50, -1)[..., -1])

    model.fit(frame, y)
    assert steps("a").min() < 0 < steps("d").max()
    model.set_params(monotone_constraints={"a": 1, "d": -1}).fit(frame, y)
    assert steps("a").min() >= 0 >= steps("d").max()
    assert steps("a").max() > 0


def test_monotone_constraints_match_xgboost():
    X, y, weights = numeric_table("regression", 250)
    settings = TEXTBOOK | {"n_estimators": 3, "max_depth": 4}
    settings["monotone_constraints"] = (1, 0, 1, -1, 0)
    expected = xgboost_outputs("regression", X, y, weights, tree_method="exact", **settings)
    ours = booster("regression", **settings).fit(X, y, weights)
    assert np.allclose(ours.predict(X), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("task", "constraints", "message"),
    [
        ("binary", {"amont": 1}, "did you mean 'amount'"),
        ("binary", {"shop": 1}, "'shop', whose categories have no order"),
        ("binary", [1, 0], "2 entries for 4 features"),
        ("binary", {"amount": 2}, "at most 1"),
        ("multiclass", {"amount": 1}, "binary or numeric target"),
    ],
)
def test_constraints_that_cannot_hold_are_refused(task, constraints, message):
    with pytest.raises(InputError, match=message):
        booster(task, monotone_constraints=constraints).fit(*mixed_table(task))


def test_a_date_takes_no_constraint_but_columns_named_like_its_parts_do():
    numbers = np.arange(20)
    frame = pd.DataFrame({"rent": numbers, "rent (month)": numbers, "paid (month)": numbers > 9})
    frame["due"] = pd.date_range("2024-01-01", periods=20)
    for name in ("due", "due (weekday)"):
        with pytest.raises(InputError, match=r"cannot apply to 'due.*date"):
            booster("regression", monotone_constraints={name: 1}).fit(frame, numbers)
    model = booster("regression", monotone_constraints=dict.fromkeys(frame.columns[:3], 1))
    assert model.fit(frame, numbers).score(frame, numbers) > 0


@pytest.mark.parametrize("method", METHODS)
def test_a_sparse_table_gives_the_dense_tables_model(method):
    X, y, weights = numeric_table("binary", 700, missing=0.02)
    X[:, 1:][np.random.default_rng(0).random((700, 4)) < 0.7] = 0
    X[:, 4] = 0
    model = booster("binary", tree_method=method, max_bins=40, n_estimators=8, subsample=0.8)
    model.set_params(early_stopping_rounds=3)
    expected = model.fit(X, y, weights).predict_proba(X)
    table = sparse.coo_array(X)
    assert np.array_equal(model.fit(table, y, weights).predict_proba(table), expected)


def test_a_sparse_table_is_never_made_dense():
    # As a dense array this would take 48 GB.
    rows_with_entries = np.arange(0, 600_000, 3)
    columns = rows_with_entries % 10_000 * (rows_with_entries % 2)
    entries = np.ones(len(columns)), (rows_with_entries, columns)
    table = sparse.csr_array(entries, shape=(600_000, 10_000))
    y = np.arange(600_000) % 6 == 0
    model = booster("binary", n_estimators=2, learning_rate=1.0, max_depth=2).fit(table, y)
    assert model.score(table, y) == 1


def test_wide_tables_are_summed_in_several_passes():
    X = np.random.default_rng(0).normal(size=(200, 150)).round(1)
    y = X[:, 149] + 2 * (X[:, 64] > 0) - X[:, 3]
    settings = TEXTBOOK | {"n_estimators": 3, "max_depth": 3}
    expected = xgboost_outputs("regression", X, y, None, tree_method="exact", **settings)
    assert np.allclose(booster("regression", **settings).fit(X, y).predict(X), expected, atol=1e-5)


def test_scale_pos_weight_is_a_weight_on_the_positive_rows():
    X, y, _ = numeric_table("binary")
    scaled = booster("binary", n_estimators=5, scale_pos_weight=3.0).fit(X, y)
    weighted = booster("binary", n_estimators=5).fit(X, y, 1.0 + 2 * y)
    assert np.array_equal(scaled.predict_proba(X), weighted.predict_proba(X))


def test_a_fit_ends_with_the_same_model_when_only_one_thread_starts(monkeypatch):
    frame, y = mixed_table("binary", 3000)
    model = booster("binary", n_estimators=3)
    expected = model.set_params(n_jobs=1).fit(frame, y).predict_proba(frame)
    monkeypatch.setattr(memory_rows, "MIN_SHARD_CELLS", 1)
    monkeypatch.setattr(in_kernel, "run_all", lambda task, threads, _: [task(threads[0])])
    assert np.array_equal(model.set_params(n_jobs=4).fit(frame, y).predict_proba(frame), expected)
