"""Checks the boosting grower's histograms against NumPy's sums."""

import numpy as np
import pytest

from woodlot.base.data import FeatureMatrix
from woodlot.trees.binning import BinningParams, bin_features
from woodlot.trees.boosting.histograms import RowMajorBins
from woodlot.trees.boosting.shards import Shards, build_histograms, shard_at


@pytest.mark.parametrize("n_features", [1, 7, 10, 16, 27, 70])
@pytest.mark.parametrize("is_packed", [False, True])
def test_a_histogram_has_the_sums_of_its_rows(n_features, is_packed):
    random, n_rows = np.random.default_rng(0), 17_000
    values = random.integers(random.integers(2, 256, n_features), size=(n_rows, n_features))
    features = FeatureMatrix(values * 1.0, np.zeros(n_features, np.int64))
    bin_mapper, binned = bin_features(features, BinningParams(255), 1)
    pairs = np.array([random.integers(low, 2**17, n_rows) for low in (-(2**17), 1)])
    gradients = (pairs[:1] << 32) + pairs[1] if is_packed else pairs
    table = RowMajorBins.of(bin_mapper, binned, 1)
    shard = shard_at(Shards.allocate(n_rows, 1), 0)

    # These sizes end on each side of a chunk, and of what the accumulator can hold.
    for size in (0, 1, 999, 1000, 1048, 1049, 16_024, 16_025, n_rows):
        shard.rows[:size] = rows = np.sort(random.permutation(n_rows)[:size])
        shard.extents[0] = 0, size
        histogram = np.ones((1, bin_mapper.starts[-1], 2), np.int64)
        build_histograms(shard, table, gradients, np.zeros((1, 2), np.int64), histogram)

        entries = (bin_mapper.starts[:-1, None] + binned.narrow[:, rows]).ravel()
        for found, added in zip(histogram[0].T, pairs, strict=True):
            expected = np.bincount(entries, np.tile(added[rows], n_features), len(found))
            assert np.array_equal(found, expected)
