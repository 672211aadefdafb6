"""Degenerate tables still give a usable result, with a warning."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from woodlot.base.warnings import WoodlotWarning
from woodlot.resampling import (
    ADASYN,
    SMOTE,
    BorderlineSMOTE,
    ClusterCentroids,
    EditedNearestNeighbours,
    NearMiss,
    RandomOverSampler,
    RandomUnderSampler,
)

SEPARATED = np.r_[np.arange(40.0), 1000 + np.arange(12)].reshape(-1, 1), [0] * 40 + [1] * 12


@pytest.mark.parametrize("resampler", [BorderlineSMOTE, ADASYN])
def test_a_class_with_no_border_grows_as_under_smote(resampler):
    with pytest.warns(WoodlotWarning, match="no row of class 1 lay on a border"):
        rows, _ = resampler(random_state=0).fit_resample(*SEPARATED)
    assert np.array_equal(rows, SMOTE(random_state=0).fit_resample(*SEPARATED)[0])


@pytest.mark.parametrize(
    ("resampler", "size", "message"), [(SMOTE, 40, "copies"), (ClusterCentroids, 12, "repeated")]
)
def test_identical_rows_are_still_balanced(resampler, size, message):
    with pytest.warns(WoodlotWarning, match=message):
        rows, labels = resampler().fit_resample(np.full((52, 2), 0.1), SEPARATED[1])
    assert Counter(labels) == {0: size, 1: size}
    assert (rows == 0.1).all()


@pytest.mark.parametrize("positives_first", [True, False])
def test_a_few_duplicates_of_another_class_do_not_drop_the_whole_group(positives_first):
    X, y = np.r_[np.zeros(1005), 5:50].reshape(-1, 1), np.arange(1050) < 5
    order = np.arange(1050) if positives_first else np.arange(1050)[::-1]
    with pytest.warns(WoodlotWarning, match="identical features but different classes"):
        _, labels = EditedNearestNeighbours().fit_resample(X[order], y[order])
    assert 1050 - 5 * 3 - 1 <= len(labels) < 1050


def test_a_class_is_never_cleaned_away():
    X, y = np.arange(40.0).reshape(-1, 1), np.arange(40) % 10 == 5
    with pytest.warns(WoodlotWarning, match="every row of class True"):
        _, labels = EditedNearestNeighbours(sampling_strategy="all").fit_resample(X, y)
    assert labels.sum() == 4
    assert len(labels) < 40


def test_near_miss_3_says_when_it_finds_too_few_rows():
    with pytest.warns(WoodlotWarning, match="raise 'n_neighbors_ver3'"):
        rows, _ = NearMiss(version=3).fit_resample(*SEPARATED)
    assert rows[:4, 0].tolist() == [37, 38, 39, 1000]


def test_a_centroid_averages_known_numbers_and_takes_the_most_frequent_category():
    frame = pd.DataFrame(
        {"some": [2, 4, None, 0], "few": [None, None, 7, 0], "kind": ["a", "b", "b", "a"]}
    )
    rows, _ = ClusterCentroids().fit_resample(frame, [0, 0, 0, 1])
    assert rows.iloc[1].fillna("missing").tolist() == [3, "missing", "b"]


@pytest.mark.parametrize("kind", [RandomOverSampler, RandomUnderSampler])
def test_the_random_samplers_take_sparse_tables_and_text(kind):
    X, y, sampler = np.eye(6), [0, 0, 0, 0, 1, 1], kind(random_state=0)
    expected = sampler.fit_resample(X, y)[0]
    assert np.array_equal(sampler.fit_resample(sparse.coo_matrix(X), y)[0].toarray(), expected)
    strings = np.where(X, "yes", "no")
    assert np.array_equal(sampler.fit_resample(strings, y)[0] == "yes", expected)
