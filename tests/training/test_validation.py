"""Groups, time, out-of-bag rows and another dataset, in outer and inner splits."""

import numpy as np
import pytest

from tests.evaluation.oracle import assert_report_matches_scikit_learn
from tests.training.tables import assert_rejected, codes, customers, rows_of, table_of, trained
from woodlot import Model
from woodlot.base.context import FitContext
from woodlot.evaluation import build_report
from woodlot.io import read_rows
from woodlot.training import TrainingRequest, plan_training, train
from woodlot.training.evaluation_tables import LoadedEvaluationTable

FOREST = {"algorithm": "random_forest", "params": {"n_estimators": 20}}
CHURN = {"target": "churn", "features": ["income", "plan"]}
BY_PATIENT = {"method": "group", "column": "patient"}


def patients(seed=0):
    """Each patient's visits look alike, and say nothing about any other patient."""
    rng = np.random.default_rng(seed)
    patient = rng.permutation(np.repeat(np.arange(120), 6))
    columns = {name: rng.normal(size=120)[patient] + rng.normal(0, 0.01, 720) for name in "abc"}
    return columns | {"patient": patient, "ill": patient % 3 == 0}


def auc(result):
    return build_report(result.scores).metrics["roc_auc"]


def test_groups_stay_whole_and_show_that_nothing_was_learnt():
    columns = patients()
    result = trained(columns, target="ill", validation=BY_PATIENT, **FOREST)
    scores = result.scores
    assert result.model.schema.names == ["a", "b", "c"]
    assert len(set(zip(columns["patient"][scores.row], scores.fold, strict=True))) == 120
    assert np.bincount(scores.fold, scores.actual).tolist() == [48] * 5
    assert auc(result) < 0.65
    at_random = {"validation": {"method": "kfold"}, "ignore": ["patient"]}
    assert auc(trained(columns, target="ill", **at_random, **FOREST)) > 0.95
    low, high = build_report(scores).intervals["roc_auc"]
    assert high - low > 0.15


@pytest.mark.parametrize(
    "fields",
    [
        {"algorithm": "auto"},
        {"algorithm": "extreme_boosting", "params": {"early_stopping_rounds": 5}},
        {"algorithm": "gradient_boosting", "params": {"n_iter_no_change": 5, "max_depth": 6}},
        {"algorithm": "stacking", "params": {"estimators": [FOREST]}},
        FOREST | {"calibration": "sigmoid"},
        {"algorithm": "decision_tree", "search": {"space": {"min_samples_leaf": [1, 200]}}}
        | {"metric": "log_loss"},
    ],
)
def test_inner_splits_keep_groups_whole(fields):
    """A split that divided a patient would reward memorising, and give an overconfident model."""
    result = trained(patients(), target="ill", validation=BY_PATIENT | {"folds": 2}, **fields)
    assert build_report(result.scores).metrics["log_loss"] < 0.8


def test_by_time_only_later_rows_are_held_out_and_a_day_is_never_split():
    day = np.random.default_rng(0).permutation(np.repeat(np.arange(30), 10))
    columns = customers() | {"day": [f"2024-01-{each + 1:02}" for each in day]}
    by_day = {"method": "time", "column": "day"}
    once = trained(columns, validation=by_day, **CHURN, **FOREST)
    assert sorted(day[once.scores.row]) == np.repeat(np.arange(24, 30), 10).tolist()

    rolling = trained(columns, validation=by_day | {"folds": 4}, **CHURN, **FOREST).scores
    assert (rolling.fold == day[rolling.row] // 6 - 1).all()
    assert len(rolling.row) == 240
    in_file_order = trained(customers(), validation={"method": "time"}, **CHURN, **FOREST)
    assert in_file_order.scores.row.tolist() == list(range(240, 300))


def test_inner_splits_keep_the_time_order():
    """A drifting level can be interpolated, but not forecast."""
    rng = np.random.default_rng(0)
    columns = {"t": np.arange(900) + 0.5, "up": np.repeat(rng.random(45) < 0.5, 20)}
    search = {"space": {"min_samples_leaf": [1, 400]}}
    fields = {"target": "up", "algorithm": "decision_tree", "search": search, "metric": "brier"}
    for method, leaf in [("time", 400), ("holdout", 1)]:
        result = trained(columns, validation={"method": method}, **fields)
        assert result.model.request["params"]["min_samples_leaf"] == leaf


@pytest.mark.parametrize("algorithm", ["random_forest", "bagging"])
@pytest.mark.parametrize("target", ["churn", "tier", "spend"])
def test_out_of_bag_scores_every_row_with_one_fit(algorithm, target):
    fields = CHURN | {"target": target, "algorithm": algorithm}
    result = trained(customers(), validation={"method": "oob"}, **fields)
    report = build_report(result.scores).model_dump(exclude_unset=True)
    assert report["validation"].items() >= {"method": "oob", "rows": 300}.items()
    assert_report_matches_scikit_learn(report, result.scores.to_table().to_pylist())
    metric = "r2" if target == "spend" else "accuracy"
    by_folds = build_report(trained(customers(), **fields).scores).metrics[metric]
    assert report["metrics"][metric] == pytest.approx(by_folds, abs=0.05)


def test_out_of_bag_scores_of_a_balanced_forest_are_calibrated():
    fields = CHURN | {"algorithm": "balanced_random_forest", "validation": {"method": "oob"}}
    scores = trained(customers(), **fields).scores
    assert scores.scores.mean() == pytest.approx(np.mean(scores.actual == 0), abs=0.02)


def test_another_dataset_is_scored_by_the_served_model():
    columns = customers(500) | {"age": np.arange(500) % 70}
    earlier = {name: cells[:300] for name, cells in columns.items()}
    later = {name: cells[250:] for name, cells in columns.items()}
    dataset = LoadedEvaluationTable(table_of(later), read_rows(rows_of(later)))
    validation = {"method": "dataset", "dataset_id": "later"}
    fields = CHURN | FOREST | {"features": ["income", "plan", "age"]}
    request = TrainingRequest(validation=validation, slices=["plan"], **fields)
    result = train(plan_training(request, table_of(earlier), {"later": dataset}.get), FitContext())
    served = Model(result.model).predict_proba(rows_of(later))[:, 0]
    assert result.scores.scores.tolist() == served[50:].tolist()
    assert sum(each.rows for each in build_report(result.scores).slices["plan"]) == 200
    assert "training_rows" in codes(result)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"validation": {"method": "group", "column": "plans"}}, "did you mean 'plan'"),
        ({"validation": {"method": "group", "column": "churn"}}, "both 'target' and"),
        ({"validation": {"method": "group", "column": "tier", "folds": 4}}, "3 of the 4 groups"),
        ({"validation": {"method": "group", "column": "wing"}}, "'gone' has 1 group"),
        ({"validation": {"method": "time", "column": "tier"}}, "must hold dates or numbers"),
        ({"validation": {"method": "time", "column": "incomplete"}}, "empty in data row 300"),
        ({"validation": {"method": "time", "column": "still"}}, "too many share a time"),
        ({"validation": {"method": "time", "column": "spend", "folds": 5}}, "all of class 'gone'"),
        ({"validation": {"method": "oob"}}, "random_forest.*not 'auto'"),
        ({"validation": {"method": "oob"}, "resampler": "smote"} | FOREST, "resampler"),
        ({"validation": {"method": "oob"}, "algorithm": "extra_trees"}, "set bootstrap"),
        ({"slices": ["tiers"]}, "slices: no column 'tiers'"),
    ],
)
def test_invalid_requests_are_rejected(fields, message):
    columns = customers() | {"incomplete": [*range(299), None], "still": [7] * 300}
    columns["wing"] = np.where(columns["churn"] == "gone", 0, np.arange(300) % 9)
    assert_rejected(columns, message, **CHURN | fields)
