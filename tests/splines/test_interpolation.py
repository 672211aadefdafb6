import numpy as np
import pytest

from woodlot.splines.interpolation import FIRST_KNOT_ROW, MISSING_ROW, OTHER_ROW, Knots, interpolate
from woodlot.splines.model import SplineModel


@pytest.mark.parametrize("n_outputs", [2, 16, 37])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_numbers_get_the_sum_of_numpys_interpolations(dtype, n_outputs):
    random = np.random.default_rng(0)
    own_knots = [np.sort(random.choice(20, size, replace=False)) / 4 for size in (1, 2, 7)]
    positions = np.array([np.append(own, [np.inf] * (8 - len(own))) for own in own_knots])
    tables = random.normal(size=(3, FIRST_KNOT_ROW + 8, n_outputs))
    on_knots, extremes = np.arange(20) / 4, [-3e38, 3e38]
    columns = [
        random.permutation([*random.uniform(-1, 6, 500), *on_knots, *extremes]) for _ in "abc"
    ]
    values = np.array(columns, dtype).T

    expected = [
        sum(
            np.interp(column, own, table[FIRST_KNOT_ROW:][: len(own), output])
            for column, own, table in zip(values.T, own_knots, tables, strict=True)
        )
        for output in range(n_outputs)
    ]
    found = interpolate(values, Knots(positions, np.zeros(3, bool)), tables)
    np.testing.assert_allclose(found.T, expected, atol=1e-13)


def test_a_category_matches_exactly_and_a_missing_value_has_its_own_row():
    positions, table = np.array([[1, 4, np.inf]]), np.arange(5.0).reshape(1, 5, 1)
    values = np.array([[1], [4], [np.nan], [-1], [0], [2], [9]])

    def rows(*, is_categorical):
        return interpolate(values, Knots(positions, np.array([is_categorical])), table)[:, 0]

    assert rows(is_categorical=True).tolist() == [2, 3, MISSING_ROW, *[OTHER_ROW] * 4]
    assert rows(is_categorical=False)[2] == MISSING_ROW


@pytest.mark.parametrize(("n_centres", "n_scores"), [(0, 2), (3, 1), (37, 3), (16, 17)])
def test_a_model_adds_its_effects_and_its_weighted_products_of_factors(n_centres, n_scores):
    random, positions = np.random.default_rng(0), np.tile([0, 0.3, 1, np.inf], (3, 1))
    effects, factors = random.normal(size=(3, 6, n_scores)), random.random((3, 6, n_centres))
    intercepts, amplitudes = random.normal(size=n_scores), random.normal(size=(n_scores, n_centres))
    features, is_categorical = np.array([3, 0, 1]), np.zeros(3, bool)
    tables = effects, intercepts, factors, amplitudes, factors.mean(axis=1), np.ones(3)
    model = SplineModel(features, positions, is_categorical, *tables, "softmax")
    values = random.uniform(-0.2, 1.2, (5000, 4))

    def by_feature(tables):
        weights = [
            [np.interp(values[:, feature], [0, 0.3, 1], knot) for knot in np.eye(3)]
            for feature in features
        ]
        return np.einsum("fkr,fko->fro", weights, tables[:, FIRST_KNOT_ROW:-1])

    kernels = by_feature(factors).prod(axis=0)
    expected = intercepts + by_feature(effects).sum(axis=0) + kernels @ amplitudes.T
    np.testing.assert_allclose(model.raw_scores(values, n_threads=2), expected, atol=1e-13)
    knots = Knots(positions, is_categorical)
    products = interpolate(values[:, features], knots, factors, multiplies=True)
    np.testing.assert_allclose(products, kernels, atol=1e-15)
