"""A `sampling_strategy` of row counts treats a fold as it treats the whole table."""

import json

import numpy as np
import pytest

from tests.training.tables import customers, planned, trained
from woodlot import RandomOverSampler, RandomUnderSampler
from woodlot.base.context import FitContext
from woodlot.base.errors import InputError
from woodlot.evaluation import build_report
from woodlot.model import archive
from woodlot.training import TrainingRequest, check_request, describe_catalogue
from woodlot.training.catalogue import ALGORITHMS


def learner(algorithm, **params):
    return {"algorithm": algorithm, "params": params}


def bagged(member, times=1):
    return member if times == 0 else learner("bagging", estimator=bagged(member, times - 1))


LINEAR = {"algorithm": "linear"}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (bagged(learner("lineal")), "^estimator: .*did you mean 'linear'.*decision_tree"),
        (bagged(learner("linear", penalty="l3"), 2), "^estimator.estimator: .*'l2', 'l1'"),
        (bagged(learner("auto", max_depth=2)), "^estimator: .*takes no 'params'"),
        (bagged("linear"), '^estimator must be written {"algorithm"'),
        (bagged(LINEAR | {"penalty": "l1"}), "^estimator must be written"),
        (bagged(LINEAR | {"params": [1]}), "^estimator must be written"),
        (bagged(LINEAR, 9), "at most 8 deep"),
        (learner("voting", estimators=LINEAR), "^estimators must be a list"),
        (learner("voting", estimators=[]), "^estimators must be a list of at least one"),
        (
            learner("stacking", estimators=[LINEAR, bagged(learner("decision_tree", max_dept=1))]),
            r"^estimators\[1\].estimator: .*did you mean 'max_depth'",
        ),
        (
            learner("stacking", final_estimator=learner("voting", weights=[1])),
            "^final_estimator: weights has 1",
        ),
    ],
)
def test_a_wrong_nested_learner_is_refused_by_its_path(fields, message):
    with pytest.raises(InputError, match=message):
        check_request(TrainingRequest(target="y", **fields))


@pytest.mark.parametrize(
    ("target", "fields", "message"),
    [
        ("spend", bagged(learner("linear", C=2)), "^estimator: LinearRegressor has no .*'C'"),
        ("spend", learner("rusboost"), "'rusboost' only classifies.*random_forest"),
        ("spend", bagged(learner("rusboost")), "^estimator: algorithm 'rusboost' only classifies"),
        (
            "churn",
            learner("voting", estimators=[LINEAR, learner("linear", class_weight={"left": 2})]),
            r"^estimators\[1\]: .*'left'",
        ),
        (
            "churn",
            learner("stacking", final_estimator=learner("decision_tree", max_features=4)),
            "^final_estimator: max_features is 4, but there are 3",
        ),
    ],
)
def test_nested_refusals_that_need_the_table(target, fields, message):
    with pytest.raises(InputError, match=message):
        planned(customers(), target=target, **fields)


def test_a_nested_recipe_is_written_out_and_gives_the_same_model():
    top = learner("voting", estimators=[LINEAR, learner("decision_tree", max_depth=2.0)])
    members = [learner("bagging", estimator=LINEAR, n_estimators=2), learner("decision_tree")]
    fields = learner("stacking", estimators=members, final_estimator=top, cv=2)
    fields |= {"resampler": "smote", "rotation": "pca", "validation": {"method": "holdout"}}
    model = trained(customers(), target="churn", **fields).model
    recipe = json.loads(json.dumps(model.request))
    assert recipe["params"]["estimators"][0]["params"]["estimator"]["params"]["C"] == 1
    again = trained(customers(), FitContext(n_threads=3), **recipe).model
    assert again.request == recipe
    assert archive.to_bytes(again) == archive.to_bytes(model)


def test_stacked_deep_forests_find_nothing_in_noise():
    forests = [learner("random_forest", n_estimators=10, max_features=size) for size in (1, 2)]
    fields, areas = learner("stacking", estimators=forests, cv=3), []
    for seed in range(4):
        random = np.random.default_rng(seed)
        columns = dict(zip("abcde", random.normal(size=(5, 200)), strict=True))
        outcome = trained(columns | {"y": np.arange(200) < 100}, target="y", seed=seed, **fields)
        areas.append(build_report(outcome.scores).metrics["roc_auc"])
    assert np.mean(areas) == pytest.approx(0.5, abs=0.06)


def test_the_catalogue_says_what_can_be_nested_and_what_only_classifies():
    items = {item.name: item for item in describe_catalogue().algorithms}
    nested = items["voting"].parameters["estimators"]["anyOf"][0]["items"]
    assert nested["properties"]["algorithm"]["enum"] == [*ALGORITHMS]
    assert items["rusboost"].tasks == ["binary", "multiclass"]
    assert items["rusboost"].regression_parameters is None


COLUMNS = {"x": np.random.default_rng(0).normal(size=500), "y": ["rare"] * 100 + ["common"] * 400}


@pytest.mark.parametrize(
    ("name", "counts"),
    [("random_over", {"rare": 400}), ("smote", {"rare": 400}), ("random_under", {"common": 100})],
)
def test_folds_have_the_class_balance_of_the_served_model(name, counts):
    outcome = trained(
        COLUMNS,
        target="y",
        algorithm="decision_tree",
        params={"min_samples_split": 10_000},  # One leaf, which holds the classes' shares.
        resampler={"name": name, "params": {"sampling_strategy": counts}},
        calibration="none",
    )
    assert outcome.scores.scores == pytest.approx(0.5)
    assert outcome.model.tree(0).nodes[0].weight == 2 * sum(counts.values())


@pytest.mark.parametrize("algorithm", ["balanced_random_forest", "rusboost", "easy_ensemble"])
def test_a_count_that_suits_the_table_suits_its_inner_folds(algorithm):
    params = {"n_estimators": 3, "sampling_strategy": {"rare": 100, "common": 150}}
    assert len(trained(COLUMNS, target="y", algorithm=algorithm, params=params).scores.row) == 500


@pytest.mark.parametrize(
    ("sampler", "sizes"),
    [
        (RandomOverSampler(sampling_strategy={"rare": 300, "common": 400}), [200, 30]),
        (RandomUnderSampler(sampling_strategy={"rare": 2, "common": 100}), [50, 1]),
    ],
)
def test_a_part_of_a_part_scales_each_class_by_its_own_share(sampler, sizes):
    part = planned(COLUMNS, target="y").data.take(np.arange(80, 500)).take(np.arange(10, 220))
    sampler._check_data(part)
    assert np.bincount(sampler._resample(part, FitContext()).targets).tolist() == sizes
