"""Searches in which the resampler or a nested learner is null in some combinations."""

import pytest

from tests.training.tables import assert_rejected, customers, planned

TREE = {"algorithm": "decision_tree"}
SPACE = {"resampler": [None, "smote"], "resampler.k_neighbors": [3, 5]}


def pipelines(**fields):
    return planned(customers(), target="churn", **TREE | fields).pipelines


def neighbours(**fields):
    return [each.resampler.k_neighbors if each.resampler else 0 for each in pipelines(**fields)]


@pytest.mark.parametrize("method", ["grid", "random", "halving"])
@pytest.mark.parametrize("seed", range(4))
def test_equal_combinations_are_one_trial(method, seed):
    search = {"method": method, "space": SPACE, "trials": 3}
    assert sorted(neighbours(search=search, seed=seed)) == [0, 3, 5]


def test_a_candidate_without_a_resampler_is_tried_once():
    search = {"space": {"resampler.k_neighbors": [3, 5]}}
    assert neighbours(candidates=[{}, {"resampler": "smote"}], search=search) == [0, 3, 5]


def test_a_null_member_skips_its_settings():
    space = {"estimator": [None, TREE], "estimator.max_depth": [1, 2]}
    members = [
        each.learner.estimator for each in pipelines(algorithm="bagging", search={"space": space})
    ]
    assert [None if each is None else each.max_depth for each in members] == [None, 1, 2]


def test_a_huge_space_of_equal_combinations_ends():
    space = {name: [2] * 100 for name in ("max_depth", "min_samples_leaf", "min_samples_split")}
    assert len(pipelines(search={"method": "random", "space": space})) == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"search": {"space": SPACE | {"resampler": [None]}}}, "does not give"),
        ({"search": {"space": {"estimatr.max_depth": [1]}}}, "does not give"),
        ({"search": {"space": SPACE, "trials": 2}}, "the limit is 2"),
        (
            {
                "search": {
                    "method": "random",
                    "trials": 1,
                    "space": SPACE | {"resampler.k_neighbors": [*range(1, 50), -1]},
                }
            },
            "not -1",
        ),
        (
            {
                "candidates": [{}, {"resampler": "smote"}],
                "search": {"space": {"max_depth": [*range(1, 102)]}},
            },
            "limit of 200",
        ),
    ],
)
def test_skipping_hides_no_mistake(fields, message):
    assert_rejected(customers(), message, target="churn", **TREE | fields)
