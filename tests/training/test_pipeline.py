"""The steps before the learner, which are fitted in each fold: resampling and PCA."""

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from tests.training.tables import assert_rejected, customers, planned, rows_of, trained
from woodlot import Model, RandomOverSampler, RandomUnderSampler
from woodlot.base.context import FitContext
from woodlot.evaluation import build_report

STUMP = {"algorithm": "decision_tree", "params": {"max_depth": 1}, "target": "y"}
COLUMNS = {"x": np.random.default_rng(0).normal(size=500), "y": ["rare"] * 100 + ["common"] * 400}


@pytest.mark.parametrize(
    ("name", "counts"),
    [("random_over", {"rare": 400}), ("smote", {"rare": 400}), ("random_under", {"common": 100})],
)
def test_folds_have_the_class_balance_of_the_served_model(name, counts):
    result = trained(
        COLUMNS,
        target="y",
        algorithm="decision_tree",
        params={"min_samples_split": 10_000},  # One leaf, which holds the class fractions.
        resampler={"name": name, "params": {"sampling_strategy": counts}},
        calibration="none",
    )
    assert result.scores.scores == pytest.approx(0.5)
    assert result.model.tree(0).nodes[0].weight == 2 * sum(counts.values())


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
def test_a_subset_of_a_subset_scales_each_class_by_its_own_fraction(sampler, sizes):
    part = planned(COLUMNS, target="y").data.take(np.arange(80, 500)).take(np.arange(10, 220))
    sampler._check_data(part)
    assert np.bincount(sampler._resample(part, FitContext()).targets).tolist() == sizes


def slanted(size=400):
    """Two correlated columns in different units, and a boundary along their diagonal."""
    along, across = np.random.default_rng(0).normal(size=(2, size))
    return {"a": 3 * along + across, "b": 1000 * (3 * along - across), "y": across > 0}


def accuracy(result):
    return build_report(result.scores).metrics["accuracy"]


def test_one_split_finds_a_slanted_boundary():
    columns = slanted() | {"kind": ["p", "q"] * 200}
    rotated = trained(columns, rotation="pca", **STUMP)
    assert accuracy(rotated) > 0.93
    assert accuracy(trained(columns, **STUMP)) < 0.7
    assert rotated.model.importances() == pytest.approx({"a": 0.5, "b": 0.5, "kind": 0})


def test_the_axes_are_scikit_learns_on_the_training_rows_alone():
    columns = slanted()
    columns["c"] = columns["a"] + np.random.default_rng(1).normal(size=400)
    columns["w"] = 1 + np.arange(400) % 3
    fields = {"rotation": "pca", "weight": "w", "validation": {"method": "holdout"}}
    result = trained(columns, refit=False, **fields, **STUMP)
    rows = np.delete(np.arange(400), result.scores.row)
    X = np.column_stack([columns[name] for name in "abc"])[np.repeat(rows, columns["w"][rows])]
    expected = PCA().fit(StandardScaler().fit_transform(X)).components_
    assert np.abs(expected @ result.model.predictor.axes) == pytest.approx(np.eye(3), abs=1e-9)


def test_missing_values_stay_informative_and_a_row_does_not_depend_on_its_batch():
    columns = slanted()
    columns["a"] = np.where(columns["y"], None, columns["a"])
    assert accuracy(trained(columns, rotation="pca", **STUMP)) == 1
    model = Model(trained(columns, target="y", rotation="pca", algorithm="linear").model)
    rows = rows_of({name: columns[name] for name in "ab"})
    alone = np.vstack([model.predict_proba([row]) for row in rows[:20]])
    assert np.array_equal(alone, model.predict_proba(rows)[:20])


@pytest.mark.parametrize("nested", [False, True])
def test_monotone_constraints_are_rejected_where_columns_are_replaced(nested):
    booster = {"algorithm": "extreme_boosting", "params": {"monotone_constraints": {"a": 1}}}
    subspaces = {"algorithm": "bagging", "params": {"estimator": booster, "max_features": 0.5}}
    assert_rejected(
        slanted(),
        "cannot be combined",
        target="y",
        **(subspaces if nested else booster | {"rotation": "pca"}),
    )


def test_a_table_without_numbers_is_rejected():
    assert_rejected(
        customers(), "there are none", target="churn", features=["plan"], rotation="pca"
    )
