import numpy as np
import pytest

from tests.training.tables import assert_rejected, checked, codes, customers, planned

TREE = {"algorithm": "decision_tree"}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"target": "Churn"}, "target: no column 'Churn'; did you mean 'churn'"),
        ({"features": ["Incme"]}, "features: no column 'Incme'; did you mean 'income'"),
        ({"ignore": ["zzz"]}, "the columns are 'income', 'plan'"),
        ({"ignore": ["income", "plan", "tier", "spend"]}, "no column is left"),
        ({"weight": "plan"}, "'plan' must hold numbers"),
        ({"weight": "income"}, r"'income' holds -0.13\d* in data row 2 "),
        ({"target": "spend", "resampler": "smote"}, "'spend' is a regression target"),
        ({"target": "tier", "threshold": {"value": 0.3}}, "'threshold' applies to .* two classes"),
        (TREE | {"params": {"criterion": "squared_error"}}, "'gini'"),
        (TREE | {"params": {"class_weight": {"left": 2}}}, "'left'.*'gone'"),
        (TREE | {"params": {"class_weight": {"gone": 1e308}}}, "scale them down"),
        ({"validation": {"method": "kfold", "folds": 100}}, r"class 'gone' has \d+ rows, but 100-"),
        ({"target": "spend", "validation": {"method": "kfold", "folds": 301}}, "needs 301 rows"),
    ],
)
def test_requests_that_do_not_suit_the_table_are_rejected(fields, message):
    assert_rejected(customers(), message, **{"target": "churn"} | fields)


def test_too_many_classes_are_rejected():
    columns = {"x": range(3000), "y": [f"class {row % 300}" for row in range(3000)]}
    assert_rejected(columns, "300", target="y")


def test_an_empty_weight_is_rejected_unless_its_row_has_no_target():
    columns = {"x": range(5), "w": [2, 3, 4, 5, None]}
    assert_rejected(
        columns | {"y": list("ababa")},
        "'w' has no number or is empty in data row 5",
        target="y",
        weight="w",
    )
    plan = planned(columns | {"y": [*"abab", None]}, target="y", weight="w")
    assert (plan.data.weights.tolist(), plan.request.features) == ([2, 3, 4, 5], ["x"])


def test_a_row_without_a_target_is_left_out_and_counted():
    plan = planned({"x": [1, 2, 3], "y": [900, None, 950]}, target="y", task="regression")
    assert (plan.data.targets.tolist(), plan.rows.positions.tolist()) == ([900, 950], [0, 2])
    assert "left out 1 of 3 rows" in plan.warnings[codes(plan).index("missing_target")]["message"]


def test_identifiers_are_left_out_unless_named():
    columns = customers() | {"ticket": [f"T-{row:05}" for row in range(300)]}
    plan = planned(columns, target="churn", ignore=["tier", "spend"])
    assert plan.request.features == ["income", "plan"]
    assert [(warning["code"], warning.get("column")) for warning in plan.warnings] == [
        ("identifier", "ticket")
    ]
    assert planned(columns, target="churn", features=["ticket"]).schema.names == ["ticket"]


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"features": ["ticket", "line", "income"]},
        {"weight": "w", "metric": "f1"},
        {"target": "spend", "validation": {"method": "time"}},
        {"validation": {"method": "group", "column": "plan"}, "slices": ["tier"]},
        {"algorithm": "bagging", "params": {"max_features": 0.5}, "resampler": "smote"},
    ],
)
def test_the_check_gives_the_target_and_warnings_of_the_plan(fields):
    rows = np.arange(300)
    columns = customers() | {"ticket": [f"T-{row:05}" for row in rows], "line": rows, "w": rows % 3}
    fields = {"target": "churn"} | fields
    plan = planned(columns, **fields)
    assert checked(columns, **fields) == (plan.target, plan.warnings)


def test_a_metric_with_nothing_to_rank_gives_a_warning():
    fields = {"target": "churn", "metric": "f1"}
    (warning,) = planned(customers(), **fields).warnings
    assert (warning["code"], warning["message"].split()[0]) == ("parameter_unused", "'metric'")
    assert not planned(customers(), **fields, candidates=[{}, TREE]).warnings
    assert not planned(customers(), **fields, **TREE, search={"space": {"max_depth": [1]}}).warnings


def test_a_rare_third_class_is_a_warning_but_too_small_for_smote():
    columns = {"x": range(21), "y": ["a", "b"] * 10 + ["c"]}
    assert codes(planned(columns, target="y")) == ["rare_class"]
    assert_rejected(columns, "class 'c' has 1 row", target="y", resampler="smote")


@pytest.mark.parametrize(
    ("size", "positives", "fields", "expected"),
    [
        (100, 30, {}, {"method": "kfold", "folds": 5, "repeats": 1}),
        (100, 3, {}, {"method": "kfold", "folds": 3, "repeats": 1}),
        (100, 30, {"refit": False}, {"method": "holdout", "test_size": 0.2}),
        (20_000, 500, {}, {"method": "holdout", "test_size": 0.2}),
        (20_000, 499, {}, {"method": "kfold", "folds": 5, "repeats": 1}),
    ],
)
def test_automatic_validation_suits_the_table(size, positives, fields, expected):
    plan = planned({"x": range(size), "y": np.arange(size) < positives}, target="y", **fields)
    assert plan.request.validation.model_dump() == expected
