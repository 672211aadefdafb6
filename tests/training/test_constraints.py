"""`orders` and `monotone`: what the served model does, and what is refused before the job."""

import io

import numpy as np
import onnxruntime
import pytest

from tests.training.tables import assert_rejected, codes, planned, rows_of, table_of, trained
from woodlot.base.context import FitContext
from woodlot.io import StoredTable, write_parquet
from woodlot.model import archive
from woodlot.model.onnx import to_onnx
from woodlot.runtime.hosts import HostResources, ThisMachine
from woodlot.training import TrainingRequest, plan_training, train
from woodlot.training.sources import StreamedTable

GRADES = ["poor", "fair", "good", "best"]
DIRECTIONS = {"income": "decreasing", "owner": "increasing", "grade": "increasing"}
CONSTRAINED = {
    "features": ["income", "owner", "grade", "region"],
    "orders": {"grade": GRADES},
    "monotone": DIRECTIONS,
    "validation": {"method": "holdout"},
}
BOOSTING = {"algorithm": "extreme_boosting", "params": {"n_estimators": 30, "learning_rate": 0.3}}
SWEEPS = {"income": np.linspace(-3, 3, 13).tolist(), "owner": [False, True], "grade": GRADES}


def loans(size=400):
    """The true effects bend and interact, so a free model breaks every direction."""
    rng = np.random.default_rng(0)
    income, owner, rank = rng.normal(size=size), rng.random(size) < 0.5, rng.integers(4, size=size)
    region = rng.choice(["north", "south"], size)
    risk = np.sin(3 * income) - income + np.array([0, 1.5, 0.5, 2])[rank] + rng.normal(0, 0.5, size)
    risk += owner * np.where(region == "north", 1.5, -0.7)
    return {
        "income": income,
        "owner": owner,
        "grade": np.array(GRADES)[rank],
        "code": np.array([30, 10, 40, 20])[rank],
        "region": region,
        "day": np.datetime_as_string(np.datetime64("2024-01-01") + rng.integers(300, size=size)),
        "late": np.where(risk > 1.8, "late", "paid"),
        "band": np.array(["x", "y", "z"])[np.digitize(risk, [0.5, 2])],
        "loss": np.exp(risk / 2),
    }


def served(model, rows):
    scored = model.score(model.schema.encode_rows(rows)[0])
    return np.array(scored.predictions if scored.scores is None else scored.scores)


def steps(model, column):
    """The changes along each row's sweep, signed so that the asked direction is positive."""
    rows = rows_of(loans())[:40]
    swept = [served(model, [row | {column: value} for row in rows]) for value in SWEEPS[column]]
    return np.diff(swept, axis=0) * (1 if DIRECTIONS[column] == "increasing" else -1)


def test_a_free_model_breaks_every_direction():
    model = trained(loans(), target="late", **CONSTRAINED | BOOSTING | {"monotone": {}}).model
    assert all(steps(model, column).min() < -0.01 for column in DIRECTIONS)


@pytest.mark.parametrize(
    "fields",
    [
        {"target": "late", "positive_class": "late"},
        {"target": "loss"},
        {"target": "late", "resampler": "smote", "calibration": "isotonic", **BOOSTING},
        {"target": "late", "candidates": [{}, {"resampler": "random_under"}], **BOOSTING},
        {"target": "loss", "objective": "absolute", **BOOSTING},
        {"target": "loss", "objective": "quantile", **BOOSTING},
        {"target": "loss", "objective": "gamma", **BOOSTING},
    ],
    ids=["auto", "auto-amount", "calibrated", "candidates", "absolute", "quantile", "gamma"],
)
def test_every_row_moves_only_in_the_asked_direction(fields):
    model = trained(loans(), **CONSTRAINED | fields).model
    for column in DIRECTIONS:
        assert steps(model, column).min() >= -1e-12, column
    assert steps(model, "income").max() > 0.01 < steps(model, "grade").max()


def test_directions_are_about_the_positive_class():
    opposite = {"income": "increasing", "owner": "decreasing", "grade": "decreasing"}
    fields = CONSTRAINED | BOOSTING | {"monotone": opposite, "positive_class": "paid"}
    model = trained(loans(), target="late", **fields).model
    assert all(steps(model, column).max() <= 1e-12 for column in DIRECTIONS)
    assert steps(model, "income").min() < -0.01


@pytest.mark.parametrize("own", [{"income": -1}, [-1, 0, 0, 0]])
def test_a_learners_own_constraints_are_added(own):
    monotone = {"owner": "increasing", "grade": "increasing"}
    params = BOOSTING["params"] | {"monotone_constraints": own}
    fields = CONSTRAINED | BOOSTING | {"monotone": monotone, "params": params}
    model = trained(loans(), target="loss", **fields).model
    assert all(steps(model, column).min() >= -1e-12 for column in DIRECTIONS)


def test_a_table_on_disk_gives_the_same_archive(tmp_path):
    orders = {"grade": GRADES, "code": [30, 10, 40, 20]}
    fields = CONSTRAINED | BOOSTING | {"orders": orders, "features": None, "target": "loss"}
    request = TrainingRequest(**fields, ignore=["late", "band"])
    write_parquet([table_of(loans())], file := io.BytesIO())
    on_disk = StreamedTable(StoredTable(file), ThisMachine(HostResources(1, [tmp_path])))
    first, second = (
        archive.to_bytes(train(plan_training(request, table), FitContext()).model)
        for table in (table_of(loans()), on_disk)
    )
    assert first == second


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"algorithm": "random_forest"}, "set 'algorithm' to 'auto' or 'extreme_boosting'"),
        ({"candidates": [{}, {"algorithm": "linear"}]}, r"candidates\[1\]: algorithm 'linear'"),
        ({"rotation": "pca"}, "leave 'rotation' out"),
        ({"search": {"space": {"rotation": [None, "pca"]}}}, "leave 'rotation' out"),
        ({"target": "band"}, "'band' is a multiclass target"),
        ({"monotone": {"region": "increasing"}}, "'region' has categories in no order; give 'or"),
        ({"monotone": {"day": "increasing"}}, "'day' is a date"),
        ({"monotone": {"incom": "increasing"}}, "monotone: no column 'incom'; did you mean"),
        ({"monotone": {"late": "increasing"}}, "'late' has another role"),
        ({"ignore": ["income"]}, "'income' is not a feature; .* 'ignore'"),
        ({"features": ["region"]}, "'income' is not a feature; .* 'features'"),
        (
            {"algorithm": "extreme_boosting", "params": {"monotone_constraints": {"income": 1}}},
            "'income' is decreasing here, but 1 in monotone_constraints",
        ),
        ({"orders": {"grade": GRADES[1:]}}, "'grade' holds 'poor', which its order omits"),
        ({"orders": {"code": [10, 20, 30]}}, "'code' holds '?40'?, which its order omits"),
        ({"orders": {"grade": [*GRADES, "poor"]}}, "has 'poor' 2 times"),
        ({"orders": {"grade": ["NA", *GRADES]}}, "reads 'NA' as a missing value"),
        ({"orders": {"grade": []}}, "at least two values"),
        ({"orders": {"day": ["a", "b"]}}, "has an order already"),
        ({"orders": {"late": ["paid", "late"]}}, "orders: column 'late' has another role"),
    ],
)
def test_what_cannot_be_honoured_is_refused(fields, message):
    request = {"target": "late", "monotone": {"income": "decreasing"}} | fields
    assert_rejected(loans(60), message, **request)


def test_a_constrained_column_is_kept_even_if_it_looks_like_a_key_or_text():
    names = [f"rank {index}" for index in range(400)]
    columns = loans() | {"row_id": np.arange(400), "rank": names}
    fields = {"target": "late", "validation": {"method": "holdout"}}
    assert not {"row_id", "rank"} & set(planned(columns, **fields).schema.names)
    plan = planned(columns, **fields, monotone={"row_id": "increasing"}, orders={"rank": names})
    assert {"row_id", "rank"} <= set(plan.schema.names)
    assert not any("left out" in warning["message"] for warning in plan.warnings)


@pytest.fixture(scope="module")
def ordinal():
    """Nothing but the ranks, one order with a value that no row has, and one of numbers."""
    columns = loans()
    columns["grade"] = np.where(np.arange(400) % 9, columns["grade"], None)
    orders = {"grade": ["Poor", "fair", "decent", "good", "best"], "code": [30, 10, "40", 20.0]}
    fields = {"features": ["grade", "code"], "validation": {"method": "holdout"}, **BOOSTING}
    model = trained(columns, target="loss", orders=orders, **fields).model
    return archive.from_bytes(archive.to_bytes(model))


def test_an_ordinal_value_is_its_rank_and_any_other_is_missing(ordinal):
    cells = [("poor", 30), ("DECENT", "10"), ("best", "20.00"), (None, "NA"), ("superb", 25)]
    rows = [{"grade": grade, "code": code} for grade, code in cells]
    features, warnings = ordinal.schema.encode_rows(rows)
    expected = [[0, 0], [2, 1], [4, 3], [np.nan] * 2, [np.nan] * 2]
    np.testing.assert_array_equal(features.values, expected)
    unseen = [each["message"] for each in warnings if each["code"] == "unseen_category"]
    assert len(unseen) == 2
    assert "'superb'" in unseen[0]
    assert "treated as missing" in unseen[0]


def test_onnx_ranks_the_same_way(ordinal):
    grades, numbers = ["poor", "decent", "BEST", "", "superb"], ["30", "10", "20", "40", "25"]
    session = onnxruntime.InferenceSession(to_onnx(ordinal))
    inputs = {"grade": np.array(grades, object), "code": np.array(numbers, object)}
    expected = served(ordinal, rows_of(inputs))
    np.testing.assert_allclose(session.run(["prediction"], inputs)[0], expected, rtol=1e-9)


def test_a_tree_names_the_lower_categories(ordinal):
    orders = {column.name: column.categories for column in ordinal.schema.columns}
    nodes = [node for number in range(5) for node in ordinal.tree(number).as_json()["nodes"]]
    splits = [node["split"] for node in nodes if node["split"]]
    assert {split["column"] for split in splits} == set(orders)
    for split in splits:
        assert split["categories"] == orders[split["column"]][: len(split["categories"])]
        assert split["unseen"] == split["missing"]


def test_explanations_of_ordinal_columns_add_up(ordinal):
    features, _ = ordinal.schema.encode_rows([{"grade": "good", "code": 40}])
    (explanation,) = ordinal.explain(features.values).explanations()
    assert set(explanation.contributions) == {"grade", "code"}
    total = explanation.baseline + sum(explanation.contributions.values())
    assert total == pytest.approx(ordinal.score(features).predictions[0])


def test_any_learner_takes_an_order():
    fields = {"features": ["grade"], "orders": {"grade": GRADES}, "algorithm": "linear"}
    result = trained(loans(), target="loss", **fields)
    gaps = np.diff(served(result.model, [{"grade": grade} for grade in GRADES]))
    np.testing.assert_allclose(gaps, gaps[0])
    assert "unseen_category" not in codes(result)
