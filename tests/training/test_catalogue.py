"""The catalogue, and learners that are nested in another's parameters."""

import json

import numpy as np
import pytest

from tests.training.tables import assert_rejected, customers, trained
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
def test_a_wrong_nested_learner_is_rejected_by_its_path(fields, message):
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
def test_a_nested_learner_that_does_not_suit_the_table_is_rejected(target, fields, message):
    assert_rejected(customers(), message, target=target, **fields)


def test_a_nested_request_is_written_out_and_gives_the_same_model():
    top = learner("voting", estimators=[LINEAR, learner("decision_tree", max_depth=2.0)])
    members = [learner("bagging", estimator=LINEAR, n_estimators=2), learner("decision_tree")]
    fields = learner("stacking", estimators=members, final_estimator=top, cv=2)
    fields |= {"resampler": "smote", "rotation": "pca", "validation": {"method": "holdout"}}
    model = trained(customers(), target="churn", **fields).model
    request = json.loads(json.dumps(model.request))
    assert request["params"]["estimators"][0]["params"]["estimator"]["params"]["C"] == 1
    again = trained(customers(), FitContext(n_threads=3), **request).model
    assert again.request == request
    assert archive.to_bytes(again) == archive.to_bytes(model)


def test_stacked_deep_forests_find_nothing_in_noise():
    forests = [learner("random_forest", n_estimators=10, max_features=size) for size in (1, 2)]
    fields, aucs = learner("stacking", estimators=forests, cv=3), []
    for seed in range(4):
        random = np.random.default_rng(seed)
        columns = dict(zip("abcde", random.normal(size=(5, 200)), strict=True))
        result = trained(columns | {"y": np.arange(200) < 100}, target="y", seed=seed, **fields)
        aucs.append(build_report(result.scores).metrics["roc_auc"])
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.06)


def test_the_catalogue_says_what_can_be_nested_and_what_only_classifies():
    items = {item.name: item for item in describe_catalogue().algorithms}
    nested = items["voting"].parameters["estimators"]["anyOf"][0]["items"]
    assert nested["properties"]["algorithm"]["enum"] == [*ALGORITHMS]
    assert items["rusboost"].tasks == ["binary", "multiclass"]
    assert items["rusboost"].regression_parameters is None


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
