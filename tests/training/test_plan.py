import json

import numpy as np
import pydantic
import pytest

from tests.training.tables import codes, customers, planned
from woodlot.base.errors import InputError
from woodlot.training import TrainingRequest, check_request, describe_catalogue

TREE = {"algorithm": "decision_tree"}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"algorithm": "random_forrest"}, "did you mean 'random_forest'.*decision_tree"),
        ({"resampler": "SMOTE"}, "did you mean 'smote'.*random_under"),
        ({"resampler": {"name": "smote", "params": {"k": 3}}}, "no parameter 'k'.*k_neighbors"),
        ({"params": {"max_depth": 3}}, "'auto' .* takes no 'params'"),
        (TREE | {"params": {"max_dept": 3}}, "did you mean 'max_depth'"),
        (TREE | {"params": {"criterion": "squared_error", "max_depth": -1}}, "'max_depth' must"),
        (TREE | {"params": {"criterion": "best"}}, "'gini'.*for regression.*'squared_error'"),
        (TREE | {"task": "regression", "params": {"criterion": "gini"}}, "'squared_error'"),
        ({"algorithm": "xgboost"}, "did you mean 'extreme_boosting'"),
        ({"algorithm": "extreme_boosting", "params": {"learning_rate": 50}}, "at most 2"),
        ({"features": ["y"]}, "'y' is in both 'target' and 'features'"),
        ({"features": ["w"], "weight": "w"}, "'w' is in both 'weight' and 'features'"),
        ({"features": ["x"], "ignore": ["x"]}, "'x' is in both 'features' and 'ignore'"),
        ({"features": ["x", "x"]}, "names 'x' 2 times"),
        ({"validation": {"method": "kfold"}, "refit": False}, "'refit' cannot be false"),
    ],
)
def test_refusals_that_need_no_table(fields, message):
    with pytest.raises(InputError, match=message):
        check_request(TrainingRequest(target="y", **fields))


@pytest.mark.parametrize(
    "fields",
    [
        {"validation": {"method": "kfold", "test_size": 0.2}},
        {"validation": {"method": "holdout", "test_size": 1}},
        {"validation": {"method": "holdout", "refit": True}, "refit": False},
        {"threshold": {"method": "fixed", "value": 1.1}},
        {"time_limit": float("inf")},
        {"features": []},
        {"seed": -1},
    ],
)
def test_fields_out_of_place_or_range_are_refused(fields):
    with pytest.raises(pydantic.ValidationError, match=next(iter(fields))):
        TrainingRequest(target="y", **fields)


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
def test_refusals_that_need_the_table(fields, message):
    with pytest.raises(InputError, match=message):
        planned(customers(), **{"target": "churn"} | fields)


def test_too_many_classes_are_refused():
    columns = {"x": range(3000), "y": [f"class {row % 300}" for row in range(3000)]}
    with pytest.raises(InputError, match="300"):
        planned(columns, target="y")


def test_an_empty_weight_is_refused_unless_its_row_has_no_target():
    columns = {"x": range(5), "w": [2, 3, 4, 5, None]}
    with pytest.raises(InputError, match="'w' is empty in data row 5"):
        planned(columns | {"y": list("ababa")}, target="y", weight="w")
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


def test_a_metric_with_nothing_to_rank_is_said_to_be_unused():
    fields = {"target": "churn", "metric": "f1"}
    (warning,) = planned(customers(), **fields).warnings
    assert (warning["code"], warning["message"].split()[0]) == ("parameter_unused", "'metric'")
    assert not planned(customers(), **fields, candidates=[{}, TREE]).warnings
    assert not planned(customers(), **fields, **TREE, search={"space": {"max_depth": [1]}}).warnings


def test_a_rare_third_class_is_a_warning_but_too_small_for_smote():
    columns = {"x": range(21), "y": ["a", "b"] * 10 + ["c"]}
    assert codes(planned(columns, target="y")) == ["rare_class"]
    with pytest.raises(InputError, match="class 'c' has 1 row"):
        planned(columns, target="y", resampler="smote")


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


def test_the_catalogue_lists_each_parameter_with_its_default_and_meaning():
    catalogue = json.loads(describe_catalogue().model_dump_json())
    items = {item["name"]: item for item in catalogue["algorithms"] + catalogue["resamplers"]}
    assert items["auto"]["parameters"] == {}
    assert items["smote"]["parameters"]["k_neighbors"]["default"] == 5
    assert "class_weight" in items["random_forest"]["parameters"]
    assert "class_weight" not in items["random_forest"]["regression_parameters"]
    for item in items.values():
        for name, schema in (item["parameters"] | (item["regression_parameters"] or {})).items():
            assert {"default", "description"} <= schema.keys(), (item["name"], name)
