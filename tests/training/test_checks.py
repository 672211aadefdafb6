"""Requests that are rejected without a table."""

import pydantic
import pytest

from woodlot.base.errors import InputError
from woodlot.training import TrainingRequest, check_request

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
def test_inconsistent_requests_are_rejected(fields, message):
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
def test_fields_out_of_place_or_range_are_rejected(fields):
    with pytest.raises(pydantic.ValidationError, match=next(iter(fields))):
        TrainingRequest(target="y", **fields)
