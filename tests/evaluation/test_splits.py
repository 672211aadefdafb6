from dataclasses import replace

import numpy as np
import pytest

from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.evaluation.splits import holdout, kfold


def rows_of(class_sizes, weights=None):
    targets = np.repeat(np.arange(len(class_sizes)), class_sizes)
    features = FeatureMatrix(np.zeros((len(targets), 1)), np.zeros(1, dtype=int))
    weights = np.ones(len(targets)) if weights is None else weights
    return TrainingSet(features, targets, weights, len(class_sizes))


@pytest.mark.parametrize(
    ("sizes", "test_size", "expected"),
    [
        ([90, 10], 0.2, [18, 2]),
        ([100], 0.07, [7]),
        ([97, 2, 1, 0], 0.1, [10, 1, 0, 0]),
        ([3, 3], 0.99, [2, 2]),
    ],
)
def test_holdout_takes_a_fraction_of_each_class_and_leaves_it_a_row(sizes, test_size, expected):
    data = rows_of(sizes)
    train, test = holdout(data, test_size, seed=0)
    assert np.bincount(data.targets[test], minlength=len(sizes)).tolist() == expected
    assert sorted([*train, *test]) == list(range(data.n_rows))


def test_kfold_holds_out_each_row_once_in_even_folds():
    data = rows_of([53, 7, 2, 1])
    splits = kfold(data, 5, seed=0)
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(63))
    assert all(sorted([*train, *test]) == list(range(63)) for train, test in splits)
    sizes = np.array([np.bincount(data.targets[test], minlength=4) for _, test in splits])
    assert np.ptp(sizes, axis=0).max() == 1
    assert np.ptp(sizes.sum(axis=1)) == 1


def test_the_seed_decides_the_split():
    first, again, other = (holdout(rows_of([50, 50]), 0.3, seed)[1].tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_rows_without_weight_are_split_as_if_absent():
    weights = np.tile([1.0, 0.0, 2.0], 20)
    data, present = rows_of([30, 30], weights), np.flatnonzero(weights)
    with_them = [holdout(data, 0.25, 3), *kfold(data, 3, 3)]
    without = [holdout(data.take(present), 0.25, 3), *kfold(data.take(present), 3, 3)]
    for split, expected in zip(with_them, without, strict=True):
        assert [side.tolist() for side in split] == [present[side].tolist() for side in expected]


@pytest.mark.parametrize("in_time_order", [False, True])
def test_rows_of_one_group_or_timestamp_are_split_individually(in_time_order):
    groups = np.arange(60) % 2
    plain = rows_of([30, 30], weights=groups.astype(float))
    grouped = replace(plain, **{"times" if in_time_order else "groups": groups})
    ours, expected = ([holdout(data, 0.25, 3), *kfold(data, 3, 3)] for data in (grouped, plain))
    np.testing.assert_equal(ours, expected)
