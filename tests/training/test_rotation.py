import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from tests.training.tables import customers, planned, rows_of, trained
from woodlot import Model
from woodlot.base.errors import InputError
from woodlot.evaluation import build_report

STUMP = {"algorithm": "decision_tree", "params": {"max_depth": 1}, "target": "y"}


def slanted(size=400):
    """Two correlated columns in different units, and a boundary along their diagonal."""
    along, across = np.random.default_rng(0).normal(size=(2, size))
    return {"a": 3 * along + across, "b": 1000 * (3 * along - across), "y": across > 0}


def accuracy(outcome):
    return build_report(outcome.scores).metrics["accuracy"]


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
    outcome = trained(columns, refit=False, **fields, **STUMP)
    rows = np.delete(np.arange(400), outcome.scores.row)
    X = np.column_stack([columns[name] for name in "abc"])[np.repeat(rows, columns["w"][rows])]
    expected = PCA().fit(StandardScaler().fit_transform(X)).components_
    assert np.abs(expected @ outcome.model.predictor.axes) == pytest.approx(np.eye(3), abs=1e-9)


def test_gaps_still_tell_and_a_row_does_not_depend_on_its_batch():
    columns = slanted()
    columns["a"] = np.where(columns["y"], None, columns["a"])
    assert accuracy(trained(columns, rotation="pca", **STUMP)) == 1
    model = Model(trained(columns, target="y", rotation="pca", algorithm="linear").model)
    rows = rows_of({name: columns[name] for name in "ab"})
    alone = np.vstack([model.predict_proba([row]) for row in rows[:20]])
    assert np.array_equal(alone, model.predict_proba(rows)[:20])


@pytest.mark.parametrize("nested", [False, True])
def test_monotone_constraints_are_refused_where_columns_are_replaced(nested):
    booster = {"algorithm": "extreme_boosting", "params": {"monotone_constraints": {"a": 1}}}
    subspaces = {"algorithm": "bagging", "params": {"estimator": booster, "max_features": 0.5}}
    with pytest.raises(InputError, match="cannot be combined"):
        planned(slanted(), target="y", **(subspaces if nested else booster | {"rotation": "pca"}))


def test_a_table_without_numbers_is_refused():
    with pytest.raises(InputError, match="there are none"):
        planned(customers(), target="churn", features=["plan"], rotation="pca")
