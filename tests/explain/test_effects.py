"""Partial dependence, against scikit-learn's brute force and against the served predictions."""

import dataclasses
import time

import numpy as np
import pandas as pd
import pytest
from sklearn.inspection import partial_dependence as brute_force

import woodlot
from tests.training.tables import rows_of, trained
from woodlot.base.context import FitContext
from woodlot.base.errors import InputError
from woodlot.explain.effects import partial_dependence
from woodlot.model import archive

FEATURES = ["age", "claims", "cover", "grade", "urban", "day", "seen", "clock"]
QUICK = {
    "features": FEATURES,
    "orders": {"grade": ["low", "mid", "high"]},
    "algorithm": "extreme_boosting",
    "params": {"n_estimators": 25, "learning_rate": 0.3, "max_depth": 3},
    "validation": {"method": "holdout"},
}


def policies(size=600):
    rng = np.random.default_rng(0)
    age, urban, days = (
        rng.uniform(18, 90, size),
        rng.random(size) < 0.4,
        rng.integers(900, size=size),
    )
    cover, rank = rng.choice(["full", "part", "third"], size), rng.integers(3, size=size)
    risk = (age - 50) ** 2 / 900 + urban * (1 + (cover == "full")) + rank / 2 + days / 900
    seconds = rng.integers(86_400 * 400, size=size)
    stamps = np.datetime_as_string(np.datetime64("2023-01-01T00:00:00") + seconds)
    years, noisy = rng.uniform(0.1, 3, size), risk + rng.normal(0, 0.5, size)
    return {
        "age": np.where(np.arange(size) % 20, age, None),
        "claims": rng.poisson(0.5, size),
        "cover": cover,
        "grade": np.array(["low", "mid", "high"])[rank],
        "urban": urban,
        "day": np.datetime_as_string(np.datetime64("2022-01-01") + days),
        "seen": [f"{stamp}+09:00" for stamp in stamps],
        "clock": [stamp[11:] for stamp in stamps],
        "years": years,
        "lapsed": np.where(noisy > 3, "gone", "kept"),
        "band": np.array(["a", "b", "c"])[np.digitize(noisy, [1.5, 2.5])],
        "cost": risk * years,
    }


@pytest.mark.parametrize(
    "fields",
    [
        {"target": "lapsed", "positive_class": "gone", "resampler": "smote"},
        {"target": "lapsed", "positive_class": "kept", "weight": "years"},
        {"target": "band"},
        {"target": "cost", "exposure": "years"},
    ],
    ids=["calibrated", "weighted", "multiclass", "exposure"],
)
def test_the_means_are_those_of_the_served_predictions(fields):
    columns = policies()
    model = archive.from_bytes(archive.to_bytes(trained(columns, **QUICK | fields).model))
    weights = columns["years"] if "weight" in fields else None
    features, _ = model.schema.encode_rows(rows := rows_of(columns))

    def mean_at(column, value):
        row, warnings = model.schema.encode_rows([rows[1] | {column: value}])
        assert not warnings
        is_own = np.array(model.schema.feature_columns) == FEATURES.index(column)
        changed = np.where(is_own, row.values, features.values)
        scored = model.score(dataclasses.replace(features, values=changed))
        outputs = {"binary": scored.scores, "multiclass": scored.probabilities}
        return np.average(outputs.get(model.target.task, scored.predictions), 0, weights)

    for column in FEATURES:
        curve = model.effects(column)
        expected = [mean_at(column, value) for value in curve["values"]]
        assert len(expected) >= 2
        np.testing.assert_allclose(curve["means"], expected, rtol=0.02, atol=0.02, err_msg=column)
    assert model.effects("grade")["values"] == ["low", "mid", "high"]
    assert model.effects("urban")["values"] == [False, True]
    assert model.effects("age").get("classes") == (
        ["a", "b", "c"] if "band" in fields.values() else None
    )
    if "exposure" in fields:
        curve = model.effects("age")
        np.testing.assert_allclose(
            np.array(curve["rates"]) * columns["years"].mean(), curve["means"]
        )


def test_it_equals_scikit_learns_brute_force(tmp_path):
    columns = policies(300)
    X = pd.DataFrame({name: columns[name] for name in ("years", "claims", "cover")})
    X["claims"] = X["claims"].astype(float)
    forest = woodlot.RandomForestRegressor(n_estimators=5, random_state=0).fit(X, columns["cost"])
    woodlot.save(forest, tmp_path / "model")
    model = woodlot.load(tmp_path / "model")
    for column in X:
        curve = model.effects(column, X)
        grid = {column: np.array(curve["values"], object if column == "cover" else float)}
        expected = brute_force(
            forest, X, [column], custom_values=grid, categorical_features=["cover"], method="brute"
        )
        np.testing.assert_allclose(curve["means"], expected["average"][0])
    with pytest.raises(InputError, match="pass rows as X"):
        model.effects("years")
    with pytest.raises(InputError, match="did you mean 'years'"):
        model.effects("year")


@pytest.fixture(scope="module")
def wide():
    values = np.random.default_rng(0).normal(size=(120, 150))
    columns = {f"x{index}": column for index, column in enumerate(values.T)}
    columns |= {"empty": [None] * 119 + [1.0], "y": values @ np.linspace(1, 2, 150)}
    fields = {"algorithm": "linear", "validation": {"method": "holdout"}}
    model = trained(columns, target="y", **fields).model
    return model, model.schema.encode_rows(rows_of(columns))[0]


def test_a_wide_table_has_a_curve_for_every_column_and_none_of_its_cells(wide):
    model, features = wide
    for index, name in enumerate(model.schema.names[:150]):
        values = model.effects(name)["values"]
        assert len(values) >= 5
        assert not set(values) & set(features.values[:, index])


def test_at_the_deadline_only_the_leading_column_is_computed(wide):
    model, features = wide
    context = FitContext(deadline=time.monotonic() - 1)
    late = partial_dependence(model.predictor, model.schema, features, np.ones(120), None, context)
    assert np.flatnonzero(late.sizes).tolist() == [
        model.schema.names.index(next(iter(model.importances())))
    ]
    assert {warning["code"] for warning in context.warnings} == {"time_limit_reached"}


@pytest.mark.parametrize(
    "damage",
    [
        lambda held: {"sizes": held.sizes[1:]},
        lambda held: {"means": held.means * np.nan},
        lambda held: {"points": held.points + 7},
    ],
    ids=["sizes", "means", "category"],
)
def test_damaged_curves_are_refused(damage):
    fields = QUICK | {"features": ["grade", "age"], "params": {"n_estimators": 1}}
    model = trained(policies(60), target="cost", **fields).model
    damaged = dataclasses.replace(model.dependence, **damage(model.dependence))
    with pytest.raises(InputError, match="damaged"):
        archive.from_bytes(archive.to_bytes(dataclasses.replace(model, dependence=damaged)))
