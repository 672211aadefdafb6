import itertools
import json
import math

import numpy as np
import pytest
import xgboost

from tests.explain.models import encoded, fitted
from woodlot import DecisionTreeRegressor, ExtraTreesRegressor, ExtremeBoostingRegressor
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.format import LEAF, NODE, Trees
from woodlot.trees.shap import tree_shap


def expectation(tree, row, known, position=0):
    """The tree's mean over the features that are not known."""
    node = tree.nodes[position]
    if node["feature"] == LEAF:
        return tree.values[position, 0]
    children = [node["left"], node["left"] + 1]
    weights, value = tree.nodes["weight"][children], row[node["feature"]]
    if node["feature"] not in known:
        return np.average([expectation(tree, row, known, at) for at in children], weights=weights)
    if np.isnan(value):
        goes_left = node["missing_goes_left"]
    elif node["is_categorical"]:
        listed = tree.categories[tree.nodes["n_listed"][:position].sum() :][: node["n_listed"]]
        goes_left = value in listed if value >= 0 else weights[0] > weights[1]
    else:
        goes_left = value <= node["threshold"]
    return expectation(tree, row, known, children[not goes_left])


def shapley_values(payoff, n_players):
    players = range(n_players)
    coalitions = [itertools.combinations(players, size) for size in range(n_players + 1)]
    payoffs = {frozenset(each): payoff(each) for each in itertools.chain(*coalitions)}
    return [
        sum(
            (payoffs[others | {player}] - payoffs[others]) / math.comb(n_players - 1, len(others))
            for others in payoffs
            if player not in others
        )
        / n_players
        for player in players
    ]


def explained(trees, values, players=None):
    players = np.arange(values.shape[1]) if players is None else players
    return tree_shap(trees, trees.values[:, 0].copy(), values, players, n_threads=2)


@pytest.mark.parametrize("players", [[0, 1, 2, 3], [0, 1, 0, 2]], ids=["apart", "grouped"])
@pytest.mark.parametrize(
    "learner",
    [
        DecisionTreeRegressor(max_leaf_nodes=30),
        ExtraTreesRegressor(n_estimators=2, max_depth=4),
        ExtremeBoostingRegressor(n_estimators=3, max_depth=3),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_values_are_those_of_trying_every_coalition(learner, players):
    model = fitted(learner, "regression", columns=["income", "plan", "member", "opens"])
    trees, values = model.predictor.trees, encoded(model).values[4:]
    expected, contributions = explained(trees, values, np.array(players))
    for row, found in zip(values, contributions, strict=True):

        def payoff(coalition, row=row):
            known = [feature for feature, player in enumerate(players) if player in coalition]
            return sum(expectation(tree, row, known) for tree in trees.unstack())

        assert found == pytest.approx(shapley_values(payoff, max(players) + 1), abs=1e-12)
        assert expected == pytest.approx(payoff(()), abs=1e-12)


def test_a_row_gets_the_same_values_in_any_batch():
    model = fitted(ExtraTreesRegressor(n_estimators=3), "regression")
    trees, values = model.predictor.trees, np.tile(encoded(model).values, (5, 1))
    expected, together = explained(trees, values)
    for size in (1, 5):
        for start in range(0, len(values), size):
            rows = slice(start, start + size)
            found = explained(trees, values[rows])
            assert found[0] == expected
            np.testing.assert_array_equal(found[1], together[rows])


def test_values_match_xgboost_on_its_own_trees():
    random = np.random.default_rng(0)
    X = random.integers(40, size=(600, 12)).astype(float)
    y = np.sin(X[:, 0]) * X[:, 1] + X[:, 2:].prod(axis=1) ** 0.1 + random.normal(size=600)
    X[random.random(X.shape) < 0.1] = np.nan
    booster = xgboost.train({"max_depth": 10, "nthread": 1}, xgboost.DMatrix(X, y), 5)
    singles = []
    for tree in json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"][
        "trees"
    ]:
        nodes, numbers = np.zeros(len(tree["parents"]), NODE), np.array(tree["split_conditions"])
        nodes["left"], nodes["weight"] = tree["left_children"], tree["sum_hessian"]
        nodes["feature"] = np.where(nodes["left"] < 0, LEAF, tree["split_indices"])
        nodes["threshold"], nodes["missing_goes_left"] = numbers - 1e-3, tree["default_left"]
        singles.append(Trees.single(nodes, numbers[:, None], np.zeros(0, np.int32)))
    theirs = booster.predict(xgboost.DMatrix(X[:50]), pred_contribs=True)[:, :-1]
    # XGBoost works in single precision.
    assert explained(Trees.concatenate(singles), X[:50])[1] == pytest.approx(theirs, abs=1e-4)


def test_a_path_through_hundreds_of_features_loses_no_precision():
    X = np.eye(300)
    trees = DecisionTreeRegressor().fit(X, 1.0 + np.arange(300) % 7 + np.arange(300) / 300)
    trees = trees._predictor.trees
    assert trees.depths()[0] > 250
    expected, contributions = explained(trees, X[::30])
    outputs = TreeEnsemble.averaging(trees).predict(X[::30])[:, 0]
    assert expected + contributions.sum(axis=1) == pytest.approx(outputs, abs=1e-10)


def test_long_lists_of_categories_are_followed_as_in_prediction():
    rows = [{"shop": f"shop {at % 150}", "spend": np.sin(at % 150)} for at in range(900)]
    model = fitted(DecisionTreeRegressor(), "regression", rows=rows, columns=["shop"])
    for each in model.explain(
        encoded(model, [*rows[:150], {"shop": "new"}, {"shop": None}]).values
    ).explanations():
        assert each.baseline + each.contributions["shop"] == pytest.approx(each.output)
