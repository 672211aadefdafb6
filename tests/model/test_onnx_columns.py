"""The ONNX graph encodes each type of column exactly as Woodlot does."""

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pytest

import woodlot
from tests.explain.models import fitted
from tests.learners.factories import make
from tests.model.onnx_runtime import Runtime, assert_agrees
from woodlot.model.onnx import to_onnx


def memorised(cells, learner=None):
    """A full tree on a noisy target, so that a wrongly encoded cell changes the prediction."""
    random = np.random.default_rng(0)
    rows = [{"x": cell, "spend": random.normal()} for cell in cells]
    learner = learner or woodlot.DecisionTreeRegressor()
    return fitted(learner, "regression", rows=rows, columns=["x"])


def as_rows(cells):
    return [{"x": cell} for cell in cells]


@pytest.mark.parametrize("name", ["DecisionTreeRegressor", "ExtremeBoostingRegressor"])
def test_values_on_and_beside_each_threshold(name):
    cells = [1.8e9 + step / 7 for step in range(60)] + [-1e300, -1e-300, 0, 1e-300, 1e300]
    model = memorised(cells, make(name))
    trees = model.predictor.trees
    on = trees.nodes["threshold"][~trees.is_leaf]
    on = on[np.abs(on) < 1e308]
    probes = np.concatenate([on, np.nextafter(on, np.inf), np.nextafter(on, -np.inf), [-0.0]])

    predictions = assert_agrees(model, as_rows(probes.tolist())).predictions

    assert predictions[: len(on)] != predictions[len(on) : 2 * len(on)]


@pytest.mark.parametrize(
    "name", ["RandomForestRegressor", "ExtraTreesRegressor", "ExtremeBoostingRegressor"]
)
@pytest.mark.parametrize("n_categories", [1, 2, 70, 4000])
def test_any_number_of_categories_in_any_script(name, n_categories):
    categories = [f"{('größe', '東京', 'Київ', '🌲')[at % 4]} {at}" for at in range(n_categories)]
    model = memorised([*categories, *categories, *[None] * 9], make(name, 3))

    assert_agrees(model, as_rows([*categories, None, "NA", "?", "unheard of"]))


def test_the_category_na_differs_from_missing_and_from_unseen():
    model = memorised(["NA", "EU", "EU", None])

    scored = assert_agrees(model, as_rows(["NA", None, "unheard of", "N/A"]))

    assert len(set(scored.predictions)) == 3


@pytest.mark.parametrize(("cells", "sentinel"), [([1, 2, 3], -999), ([False, True], 9)])
def test_a_sentinel_is_a_missing_value(cells, sentinel):
    models = [memorised([*cells, None], make("LinearRegressor")), memorised([*cells, None])]
    for model in models:
        column = model.schema.columns[0].model_copy(update={"missing": [str(sentinel), "none"]})
        marked = replace(model, schema=type(model.schema)(columns=[column]))

        scored = assert_agrees(marked, as_rows([sentinel, None, *cells]))

        assert scored.predictions[0] == scored.predictions[1]


def test_calendar_features_hold_in_every_century():
    """A linear model shows any change in any feature."""
    start = datetime(2020, 1, 1)
    cells = [str(start + timedelta(hours=131 * step)) for step in range(200)]
    model = memorised(cells, make("LinearRegressor"))
    probes = [
        str(datetime(year, month, 1) + timedelta(microseconds=shift))
        for year in (2, 400, 1600, 1899, 1900, 1969, 1970, 2000, 2023, 2024, 2100, 9999)
        for month in range(1, 13)
        for shift in (-(10**6), -500_000, 0, 45_296 * 10**6)
    ]

    assert len(model.schema.feature_names) == 5
    assert_agrees(model, as_rows([*probes, *cells, None]))


def test_columns_may_have_the_names_that_the_graph_uses():
    columns = ["prediction", "prediction_", "probabilities", "rows", "woodlot/0", "woodlot//1"]
    columns += ["woodlot/block/features", 'größe [kg], "b"']
    random = np.random.default_rng(0)
    rows = [
        {name: random.normal() for name in columns} | {"churn": at % 2 == 0} for at in range(80)
    ]
    model = fitted(make("RandomForestClassifier"), "binary", rows=rows, columns=columns)

    assert_agrees(model, rows, exactly=True)
    names = [each.name for each in Runtime(to_onnx(model)).session.get_inputs()]
    assert names == ["prediction__", "prediction_", "probabilities_", *columns[3:]]
