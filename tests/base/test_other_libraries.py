"""Another library's name gets an error that names ours."""

import inspect
import re
from pathlib import Path
from typing import get_args

import pytest
import xgboost
from sklearn.exceptions import NotFittedError

import woodlot
from tests.learners.factories import LEARNERS
from tests.tables import numeric_table
from woodlot import InputError
from woodlot.base.other_libraries import ARGUMENTS, ATTRIBUTES, METRICS, OBJECTIVES, PARAMETERS
from woodlot.evaluation.metrics import rankable_metrics
from woodlot.objectives.choice import ObjectiveName
from woodlot.training.builders import build_learner
from woodlot.training.catalogue import ALGORITHMS

X, Y, _ = numeric_table("binary", 40)


@pytest.mark.parametrize(
    ("algorithm", "name", "message"),
    [
        ("extreme_boosting", "num_leaves", "Use 'max_leaves'"),
        ("gradient_boosting", "num_leaves", "Use 'max_leaf_nodes'"),
        ("extreme_boosting", "min_child_samples", "Use 'min_child_weight'"),
        ("random_forest", "min_child_samples", "Use 'min_samples_leaf'"),
        ("gradient_boosting", "eta", "Use 'learning_rate'"),
        ("random_forest", "eta", "no counterpart in this algorithm"),
        ("extreme_boosting", "l2_leaf_reg", "Use 'reg_lambda'"),
        ("gradient_boosting", "early_stopping_rounds", "Use 'n_iter_no_change'"),
        ("extreme_boosting", "n_thread", "Use 'n_jobs'"),
        ("extreme_boosting", "categorical_feature", "None is needed"),
        ("extreme_boosting", "max_dept", "did you mean 'max_depth'"),
    ],
)
def test_constructors_set_params_and_requests_answer_alike(algorithm, name, message):
    kind = ALGORITHMS[algorithm].classifier
    for attempt in (
        lambda: kind(**{name: 1}),
        lambda: kind().set_params(**{name: 1}),
        lambda: woodlot.BaggingClassifier(kind()).set_params(**{f"estimator__{name}": 1}),
        lambda: build_learner(algorithm, {name: 1}, "binary"),
    ):
        with pytest.raises(InputError, match=message):
            attempt()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda kind: kind().fit(X, Y, num_boost_round=5), "Pass 'n_estimators' to the constr"),
        (lambda kind: kind().fit(X, Y, early_stopping_rounds=5), "to the constructor"),
        (lambda kind: kind().fit(X, Y, categorical_feature=[0]), "None is needed"),
        (lambda kind: kind().fit(X, Y, xgb_model="a"), "Use 'init_model'"),
        (lambda kind: kind().predict(X, raw_score=True), "predict_raw"),
        (lambda kind: kind(max_depth=-1).fit(X, Y), "no limit is null, or None"),
        (lambda kind: kind(objective="quantile", alpha=0.9), '"level": 0.9'),
        (lambda kind: kind().fit(xgboost.DMatrix(X), Y), "a DMatrix is not needed"),
        (lambda kind: kind().fit([{"x": 1}, {"x": 2}], [0, 1]), "make a data frame of it"),
        (lambda _: woodlot.load(xgboost.Booster()), "with its save_model first"),
        (lambda kind: kind(metric="auc"), "Pass 'eval_metric' to fit"),
        (lambda kind: kind(verbose=-1), "Pass 'verbose' to fit"),
        (lambda kind: kind(objective="reg:squarederror").fit(X, Y), "Use 'squared'"),
        (lambda _: woodlot.AutoClassifier(objective="binary"), "None is needed"),
        (lambda _: woodlot.AutoClassifier(num_leaves=9), "use ExtremeBoostingClassifier"),
        (lambda _: build_learner("auto", {"objective": "binary"}, "binary"), "None is needed"),
        (lambda _: woodlot.RandomForestClassifier().fit(X, Y, eval_set=[]), "extreme boosting"),
        (
            lambda _: build_learner("extreme_boosting", {"objective": "l1"}, "regression"),
            "'absolute'",
        ),
        (lambda _: build_learner("extreme_boosting", {"metric": "auc"}, "binary"), "every metric"),
    ],
)
def test_calls_are_answered_too(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt(woodlot.ExtremeBoostingRegressor)


@pytest.mark.parametrize(
    ("algorithm", "params", "task", "expected"),
    [
        ("auto", {"reg_lambda": 1}, "binary", ["extreme_boosting"]),
        ("auto", {"num_leaves": 9, "eta": 0.1}, "binary", ["extreme_boosting"]),
        ("auto", {"subsample": 1}, "regression", ["extreme_boosting", "gradient_boosting"]),
        ("auto", {"nonsense": 1}, "binary", []),
        (
            "rusboost",
            {"learning_rate": 1},
            "regression",
            ["extreme_boosting", "adaboost", "gradient_boosting"],
        ),
    ],
)
def test_only_algorithms_that_take_the_parameters_are_suggested(algorithm, params, task, expected):
    with pytest.raises(InputError) as caught:
        build_learner(algorithm, params, task)
    words = re.findall(r"\w+", caught.value.message)
    assert [word for word in words if word in ALGORITHMS and word != algorithm] == expected


def test_every_unknown_name_is_answered_at_once():
    params = {"num_leaves": 9, "max_depth": 3, "eta": 0.1, "bagging_freq": 1}
    for attempt in (
        lambda: woodlot.ExtremeBoostingClassifier(**params),
        lambda: woodlot.ExtremeBoostingClassifier().set_params(**params),
        lambda: build_learner("extreme_boosting", params, "binary"),
    ):
        with pytest.raises(InputError, match=r"'max_leaves'.*\n.*'learning_rate'.*\n.*None is"):
            attempt()


def test_attributes_are_answered_too(tmp_path):
    estimator = woodlot.ExtremeBoostingClassifier(n_estimators=2)
    with pytest.raises(NotFittedError):
        _ = estimator.feature_importances_
    woodlot.save(estimator.fit(X, Y), tmp_path / "model")
    for model, name, message in [
        (estimator, "save_model", "woodlot.save"),
        (estimator, "booster_", "None is needed"),
        (estimator, "feature_importance", "Use 'feature_importances_'"),
        (estimator, "nonsense", "has no attribute 'nonsense'$"),
        (woodlot.load(tmp_path / "model"), "feature_importances_", "Use 'importances'"),
    ]:
        with pytest.raises(AttributeError, match=message):
            getattr(model, name)


def as_markdown(row):
    theirs, ours = ([f"`{name}`" for name in names.split()] for names in (row.theirs, row.ours))
    return f"| {', '.join(theirs)} | {'. '.join(filter(None, [' or '.join(ours), row.note]))} |"


def test_the_manual_prints_the_same_tables():
    page = (Path(__file__).parents[2] / "docs/switching.md").read_text(encoding="utf-8")
    section = page.partition("## Parameters and calls")[2].partition("\n## ")[0]
    rows = [*PARAMETERS, *ARGUMENTS, *ATTRIBUTES, *OBJECTIVES, *METRICS]
    assert re.findall(r"^\| `.*", section, re.MULTILINE) == list(map(as_markdown, rows))


def test_every_name_of_ours_exists_and_none_of_theirs_is_listed_twice():
    for table, known in [
        (PARAMETERS, {name for kind in LEARNERS.values() for name in kind().get_params()}),
        (ARGUMENTS, inspect.signature(woodlot.ExtremeBoostingRegressor.fit).parameters),
        (OBJECTIVES, get_args(ObjectiveName)),
        (METRICS, [*rankable_metrics(), "error"]),
    ]:
        assert [name for row in table for name in row.ours.split() if name not in known] == []
        theirs = [name for row in table for name in row.theirs.split()]
        assert len(theirs) == len(set(theirs))


def test_an_unknown_keyword_is_still_a_type_error():
    kind = woodlot.DecisionTreeClassifier
    for attempt in (lambda: kind(eta=1), lambda: kind().fit(X, Y, eta=1)):
        with pytest.raises(TypeError, match="no parameter 'eta'"):
            attempt()
