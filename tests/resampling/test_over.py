"""The geometry of the rows that SMOTE adds."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.neighbors import NearestNeighbors

from woodlot.base.context import FitContext
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.base.warnings import WoodlotWarning
from woodlot.resampling import SMOTE


def new_rows(minority, count=300, **parameters):
    """The rows that SMOTE adds to a class, and the position of the row that each started from."""
    size = len(minority)
    X = (
        pd.concat([minority] * 2)
        if isinstance(minority, pd.DataFrame)
        else np.vstack([minority] * 2)
    )
    sampler = SMOTE(sampling_strategy={1: size + count}, random_state=0, **parameters)
    X_new, _ = sampler.fit_resample(X, [1] * size + [0] * size)
    assert np.array_equal(np.asarray(X_new[: 2 * size]).astype(str), np.asarray(X).astype(str))
    return X_new[2 * size :], sampler.sample_indices_[2 * size :]


@pytest.mark.parametrize("scale", [True, False])
def test_a_new_row_lies_uniformly_between_a_row_and_one_of_its_k_neighbours(scale):
    minority = np.random.default_rng(0).normal(size=(80, 4)) * [1, 10, 100, 1000]
    rows, starts = new_rows(minority, 2000, k_neighbors=3, scale=scale)
    measured = minority / minority.std(axis=0) if scale else minority
    neighbours = NearestNeighbors(n_neighbors=3).fit(measured).kneighbors()[1]

    origins = minority[starts, np.newaxis]
    steps = (rows[:, np.newaxis] - origins) / (minority[neighbours[starts]] - origins)
    on_line = np.ptp(steps, axis=2) < 1e-8
    assert (on_line.sum(axis=1) == 1).all()
    fractions = steps[on_line][:, 0]
    assert 0 <= fractions.min() < fractions.max() <= 1
    assert stats.kstest(fractions, "uniform").pvalue > 0.01
    assert stats.chisquare(on_line.sum(axis=0)).pvalue > 0.01
    assert len(set(starts)) == 80


def test_a_missing_value_is_never_interpolated():
    rows, _ = new_rows(np.array([[2, np.nan], [3, 10], [4, 12]]), k_neighbors=2)
    is_missing = np.isnan(rows[:, 1])
    assert ((rows[:, 0] >= 2) & (rows[:, 0] <= 4)).all()
    assert ((rows[~is_missing, 1] >= 10) & (rows[~is_missing, 1] <= 12)).all()
    assert is_missing.mean() == pytest.approx(1 / 3, abs=0.08)
    assert rows[is_missing, 0].max() <= 3


def test_constant_empty_and_huge_columns_survive():
    rows, _ = new_rows(np.array([[0.1, np.nan, -1.7e308], [0.1, np.nan, 1.7e308]]), k_neighbors=1)
    assert (rows[:, 0] == 0.1).all()
    assert np.isnan(rows[:, 1]).all()
    assert np.isfinite(rows[:, 2]).all()


def test_a_category_is_the_most_frequent_among_the_neighbours():
    minority = pd.DataFrame({"x": [0.5, 1, 2, 3, 900, 901, 902, 903], "kind": list("aaazmmmb")})
    rows, starts = new_rows(minority, k_neighbors=3)
    assert rows["kind"].tolist() == np.where(starts < 4, "a", "m").tolist()


def test_an_all_categorical_table_gets_new_combinations():
    minority = pd.DataFrame(
        [list("xaa"), list("axa"), list("aax"), list("yyy")], columns=list("pqr")
    )
    rows, starts = new_rows(minority, k_neighbors=3)
    assert set(rows[starts == 3].sum(axis=1)) == {"aaa"}


def test_k_is_lowered_for_a_small_class():
    with pytest.warns(WoodlotWarning, match="class 1 had 4 training rows .* from 5 to 3"):
        rows, _ = new_rows(np.arange(8.0).reshape(4, 2))
    assert len(np.unique(rows, axis=0)) == 300


def test_a_fold_that_leaves_a_class_one_row_copies_it():
    features = FeatureMatrix(np.arange(4.0).reshape(4, 1), np.zeros(1, int))
    data, context = (
        TrainingSet(features, np.array([0, 0, 0, 2]), np.ones(4), 3, (1, 2, 3)),
        FitContext(),
    )
    resampled = SMOTE()._resample(data, context)
    assert resampled.features.values[resampled.targets == 2].ravel().tolist() == [3, 3, 3]
    assert [warning["code"] for warning in context.warnings] == ["rows_copied"]
