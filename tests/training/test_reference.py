"""What a trained model keeps to judge later rows: its reference, and its columns' ranges."""

import io

import numpy as np
import pyarrow as pa
import pytest

import woodlot
from tests.archives import with_array, with_manifest
from tests.reviews import reviews
from tests.training.tables import customers, rows_of, table_of, trained
from woodlot.base.errors import InputError
from woodlot.base.warnings import WoodlotWarning
from woodlot.batch.training_table import reference_on_table
from woodlot.io import StoredTable, write_parquet
from woodlot.model import archive
from woodlot.monitoring.drift import find_drift

TREE = {"algorithm": "decision_tree", "params": {"max_depth": 3}}
FOREST = {"algorithm": "random_forest", "params": {"n_estimators": 20, "min_samples_leaf": 1}}


def drifted(model, columns):
    features = model.schema.encode_rows(rows_of(columns))[0]
    counts = model.reference.count(features, model.score(features).outputs)
    drift = find_drift(model.reference, [counts])
    return [each.column or "scores" for each in [*drift.columns, drift.scores] if each.drifted]


def part(columns, rows):
    return {name: values[rows] for name, values in columns.items()}


@pytest.mark.parametrize("learner", [TREE, FOREST], ids=["tree", "forest"])
@pytest.mark.parametrize("target", ["churn", "tier", "spend"])
def test_scores_are_quiet_on_new_and_on_replayed_rows(learner, target):
    columns = customers(4000)
    training, new = part(columns, slice(600)), part(columns, slice(600, None))
    model = trained(training, target=target, features=["income", "plan"], **learner).model

    assert drifted(model, new) == drifted(model, training) == []
    assert drifted(model, new | {"income": new["income"] + 2}) == ["income", "scores"]


def sales(days):
    """Sales grow with time, which five columns tell."""
    rng, dates = np.random.default_rng(days[0]), np.datetime64("2020-01-01") + days
    price = rng.lognormal(3, 0.3, len(days))
    return {
        "date": dates.astype(str),
        "period": dates.astype("datetime64[M]").astype(str),
        "year": dates.astype("datetime64[Y]").astype(int) + 2020 - 50,
        "orderMonth": dates.astype("datetime64[M]").astype(int) % 12 + 1,
        "serial": 5000 + 10 * days,
        "price": price,
        "sold": days / 10 - price + rng.normal(size=len(days)),
    }


def test_dates_and_running_numbers_move_on_without_alarm_or_warning():
    training = sales(np.random.default_rng(0).choice(1000, 600, replace=False))
    validation, features = {"method": "time", "column": "date"}, list(training)[:-1]
    model = trained(training, target="sold", features=features, validation=validation, **TREE).model
    later = sales(np.arange(9000, 9030).repeat(10))

    assert drifted(model, later) == drifted(model, sales(np.arange(1000))) == []
    assert "out_of_range" not in str(model.schema.encode_rows(rows_of(later))[1])
    assert drifted(model, later | {"year": later["year"] - 2000})[0] == "year"
    assert drifted(model, later | {"date": [None] * 300})[0] == "date"


def test_a_table_that_is_sorted_by_an_amount_does_not_make_it_a_running_number():
    columns = customers()
    columns = part(columns, np.argsort(columns["income"]))
    model = trained(columns, target="churn", features=["income"], **TREE).model

    assert "income" in drifted(model, columns | {"income": columns["income"] * 1000})


def test_an_exposure_is_judged_and_its_scores_are_rates():
    rng = np.random.default_rng(0)
    years, age = rng.uniform(0.1, 1, 400), rng.integers(18, 80, 400)
    columns = {"years": years, "age": age, "claims": rng.poisson(years * age / 10)}
    model = trained(columns, target="claims", exposure="years", **TREE).model

    assert drifted(model, columns | {"years": years * 365}) == ["years"]


def test_text_is_judged_by_its_length_and_no_word_is_kept():
    columns = reviews()
    model = trained(columns, target="liked", validation={"method": "holdout"}, **TREE).model
    stored = archive.reference_to_bytes(model.reference)
    words = {word for text in columns["review"] for word in (text or "").split() if len(word) > 6}

    assert words
    assert not [word for word in words if word.encode() in stored]
    assert drifted(model, columns) == []
    cut = [text and text[:10] for text in columns["review"]]
    assert drifted(model, columns | {"review": cut})[0] == "review"


@pytest.fixture(scope="module")
def incomes():
    columns = customers(500)
    columns["income"] = np.round(40_000 * np.exp(columns["income"] / 2))
    columns["gains"] = np.where(np.arange(500) % 10, 0, columns["income"] / 10)
    return columns, trained(columns, target="churn", features=["income", "gains", "plan"], **TREE)


def test_a_reference_from_the_stored_table_is_that_of_training(incomes):
    columns, result = incomes
    write_parquet([table_of(columns)], file := io.BytesIO())
    made = reference_on_table(result.model, StoredTable(file), result.scores)
    loaded = archive.from_bytes(archive.to_bytes(result.model)).reference

    assert archive.reference_to_bytes(made) == archive.reference_to_bytes(loaded)


@pytest.mark.parametrize(
    ("path", "damage"),
    [
        (["features"], lambda array: array + 1),
        (["outputs"], lambda array: array + 1),
        (["importances"], lambda array: array[1:]),
        (["inputs", "edges"], lambda array: array[:, ::-1]),
        (["inputs", "counts"], np.negative),
        (["inputs", "design_effects"], np.zeros_like),
        (["scores", "counts"], lambda array: array[0]),
    ],
)
def test_a_damaged_reference_is_refused(incomes, path, damage):
    model = incomes[1].model
    data, array, places = archive.to_bytes(model), model.reference, []
    with_manifest(data, lambda manifest: places.append(manifest["reference"]))
    for name in path:
        array = getattr(array, name)
        places.append(places[-1][name])

    with pytest.raises(InputError, match="damaged"):
        archive.from_bytes(with_array(data, places[-1]["array"], damage(array)))


@pytest.mark.parametrize(
    ("column", "value", "is_far"),
    [
        ("income", 300_000, False),
        ("income", 2000, False),
        ("income", 0, False),
        ("income", 40_000_000, True),
        ("income", "40000000", True),
        ("income", -1e6, True),
        ("income", 40, True),
        ("gains", 0, False),
        ("gains", 4.0, True),
    ],
)
def test_only_a_far_off_number_is_warned_of_alike_in_rows_and_tables(
    incomes, column, value, is_far
):
    schema = incomes[1].model.schema
    rows = [{"income": 40_000, "gains": 0, "plan": "pro", column: value}]
    warnings = schema.encode_rows(rows)[1]

    assert warnings == schema.encode(pa.Table.from_pylist(rows))[1]
    assert [(each["code"], each["column"]) for each in warnings] == [
        ("out_of_range", column)
    ] * is_far


def test_a_loaded_model_names_the_column_the_value_and_the_range(incomes, tmp_path):
    columns, result = incomes
    (tmp_path / "model").write_bytes(archive.to_bytes(result.model))
    lowest, highest = int(columns["income"].min()), int(columns["income"].max())

    with pytest.warns(WoodlotWarning, match=f"'income' holds 52000000, .* {lowest} to {highest}$"):
        woodlot.load(tmp_path / "model").predict([{"income": 52e6, "gains": 0, "plan": "pro"}])
