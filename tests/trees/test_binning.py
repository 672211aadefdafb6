import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from woodlot.base.data import FeatureMatrix
from woodlot.trees.binning import BinningParams, Sketch, bin_features


def bin_column(column, params, n_categories=0):
    features = FeatureMatrix(np.array(column, float)[:, None], np.array([n_categories]))
    bin_mapper, bins = bin_features(features, params, n_threads=2)
    return bin_mapper, np.concatenate([bins.narrow, bins.wide])[0].astype(int)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.floats(allow_infinity=False), min_size=1, max_size=60),
    st.none() | st.integers(2, 12),
)
def test_each_value_lies_within_its_bin_and_bins_keep_the_order(column, max_bins):
    bin_mapper, bins = bin_column(column, BinningParams(max_bins))
    values, present = np.array(column), ~np.isnan(column)
    assert np.array_equal(bins == 0, ~present)
    assert (bin_mapper.lowest[bins] <= values)[present].all()
    assert (values <= bin_mapper.highest[bins])[present].all()
    assert (bin_mapper.highest[1:-1] < bin_mapper.lowest[2:]).all()
    assert bins.max() <= (max_bins or len(column))


@pytest.mark.parametrize("n_distinct", [255, 256, 257, 70_000])
def test_exact_bins_are_ranks(n_distinct):
    column = np.random.default_rng(0).permutation(n_distinct) / 7
    assert np.array_equal(bin_column(column, BinningParams())[1], column.argsort().argsort() + 1)


@pytest.mark.parametrize(
    "spaced", [np.exp, np.cbrt, lambda steps: steps * 5e-324, lambda steps: steps * 1.7e306]
)
def test_bins_are_ranks_however_the_values_are_spaced(spaced):
    steps = np.random.default_rng(0).integers(-100, 101, 3000)
    bins = bin_column(np.append(spaced(steps), np.nan), BinningParams(255))[1]
    assert np.array_equal(bins, np.append(steps + 101, 0))


@pytest.mark.parametrize("common_value", [-1.0, 0.5, 2.0])
def test_a_very_common_value_takes_one_bin_and_leaves_the_rest(common_value):
    column = np.append(np.random.default_rng(0).random(1000), np.full(9000, common_value))
    sizes = np.bincount(bin_column(column, BinningParams(50))[1])[1:]
    assert len(sizes) >= 48
    assert np.sort(sizes)[-2] <= 2 * 1000 / 49


def test_a_flag_too_rare_for_the_sample_still_gets_a_bin():
    column = np.zeros(5000)
    column[1234] = 1
    bins = bin_column(column, BinningParams(255, sample_rows=20))[1]
    assert np.array_equal(bins, column + 1)


def test_the_rarest_categories_share_the_last_bin():
    column = [4, 4, 4, 1, 1, 0, 2, 3, np.nan]
    bins = bin_column(column, BinningParams(max_categories=3), n_categories=6)[1]
    assert bins.tolist() == [2, 2, 2, 1, 1, 3, 3, 3, 0]


@pytest.mark.parametrize("n_blocks", [1, 7])
@pytest.mark.parametrize("decimals", [1, 9])
def test_merged_sketches_keep_every_weighted_rank_within_one_step(n_blocks, decimals):
    random = np.random.default_rng(0)
    values, weights = random.lognormal(size=7000).round(decimals), random.pareto(1.5, 7000)
    blocks = [rows[values[rows].argsort()] for rows in np.array_split(np.arange(7000), n_blocks)]
    parts = [Sketch.of_sorted(values[rows], weights[rows]).pruned(50) for rows in blocks]
    merged = Sketch.merged(parts)

    assert max(len(part.values) for part in parts) <= 100
    assert merged.weights.sum() == pytest.approx(weights.sum())
    for probe in values[:300]:
        error = weights[values <= probe].sum() - merged.weights[merged.values <= probe].sum()
        assert -1e-9 <= error <= weights.sum() / 50
