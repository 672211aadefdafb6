"""The neighbour search and its distance, against a naive search and scikit-learn."""

import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.resampling.distance import DistanceSpace
from woodlot.resampling.neighbours import TILE_ROWS, nearest_neighbours


def space_of(values, category_counts=None, scaled=True):
    values = np.asarray(values)
    counts = (
        np.zeros(values.shape[1], int) if category_counts is None else np.array(category_counts)
    )
    rows = len(values)
    data = TrainingSet(FeatureMatrix(values, counts), np.zeros(rows, int), np.ones(rows), 1)
    return DistanceSpace.of(data, scaled=scaled)


def naive_distances(values, category_counts, scaled):
    """Every pair's squared distance, straight from its definition."""
    numbers, categories = values[:, category_counts == 0], values[:, category_counts > 0]
    if scaled:
        numbers = numbers / np.nanstd(numbers, axis=0)
    total = np.zeros((len(values), len(values)))
    for column in numbers.T:
        is_missing = np.isnan(column)
        filled = np.where(is_missing, np.nanmean(column), column)
        total += (filled[:, None] - filled) ** 2 + (is_missing[:, None] != is_missing) * np.nanvar(
            column
        )
    mismatch = np.median(np.nanvar(numbers, axis=0)) if numbers.size else 1
    for column in np.nan_to_num(categories, nan=99).T:
        total += (column[:, None] != column) * mismatch
    np.fill_diagonal(total, np.inf)
    return total


@pytest.mark.parametrize("scaled", [True, False])
@pytest.mark.parametrize(("n_numbers", "n_categories"), [(1, 0), (9, 0), (3, 2), (0, 4)])
def test_finds_what_a_naive_search_finds(n_numbers, n_categories, scaled):
    rng, size = np.random.default_rng(0), 4 * TILE_ROWS + 1
    numbers = rng.normal(size=(size, n_numbers)) * rng.uniform(1, 50, n_numbers)
    values = np.hstack([numbers, rng.integers(5, size=(size, n_categories))])
    values[rng.random(values.shape) < 0.1] = np.nan
    counts = np.array([0] * n_numbers + [5] * n_categories)
    queries, candidates = rng.permutation(size)[:600], rng.permutation(size)[:800]

    found = nearest_neighbours(
        space_of(values, counts, scaled), queries, candidates, 7, n_threads=2
    )

    distances = naive_distances(values, counts, scaled)[queries]
    smallest = np.sort(distances[:, candidates], axis=1)[:, :7]
    np.testing.assert_allclose(found.squared_distances, smallest, atol=1e-12)
    np.testing.assert_allclose(np.take_along_axis(distances, found.rows, 1), smallest, atol=1e-12)
    assert np.isin(found.rows, candidates).all()
    assert all(len(set(rows)) == 7 for rows in found.rows)

    found = nearest_neighbours(
        space_of(values, counts, scaled), queries, candidates, 7, reverse=True
    )
    largest = -np.sort(-np.nan_to_num(distances[:, candidates], posinf=-1), axis=1)[:, :7]
    np.testing.assert_allclose(found.squared_distances, largest)


def test_agrees_with_scikit_learn_on_plain_numbers():
    values = np.random.default_rng(1).normal(size=(3000, 3))
    rows = np.arange(len(values))
    found = nearest_neighbours(space_of(values, scaled=False), rows, rows, 5)
    assert (found.rows == NearestNeighbors(n_neighbors=5).fit(values).kneighbors()[1]).all()


@pytest.mark.parametrize("n_threads", [1, 3])
def test_ties_go_to_the_earlier_row(n_threads):
    values = np.random.default_rng(2).integers(6, size=(1000, 2)).astype(float)
    rows = np.arange(len(values))
    found = nearest_neighbours(space_of(values, scaled=False), rows, rows[::-1], 40, n_threads)
    distances = naive_distances(values, np.zeros(2), scaled=False)
    assert (found.rows == np.argsort(distances, axis=1, kind="stable")[:, :40]).all()


@pytest.mark.parametrize("scaled", [True, False])
def test_timestamps_that_one_float32_cannot_tell_apart(scaled):
    space, rows = space_of(1.8e9 + np.array([[0], [30], [10], [35]]), scaled=scaled), np.arange(4)
    assert nearest_neighbours(space, rows, rows, 1).rows.ravel().tolist() == [2, 3, 0, 1]


@pytest.mark.parametrize("magnitude", [1e-300, 1.7e308])
def test_scaled_distances_work_at_any_magnitude(magnitude):
    space, rows = space_of(magnitude * np.array([[-1], [1], [0.8], [0.9]])), np.arange(4)
    assert nearest_neighbours(space, rows[:1], rows, 3).rows.tolist() == [[2, 3, 1]]


def test_asking_for_more_neighbours_than_there_are_is_an_error():
    rows = np.arange(3)
    with pytest.raises(ValueError, match="3 neighbours among 2"):
        nearest_neighbours(space_of(np.eye(3)), rows, rows, 3)
