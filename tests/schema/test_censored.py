"""A cell such as >500 keeps its order in a feature, and is refused in a target."""

import numpy as np
import pandas as pd
import pytest

import woodlot
from tests.schema.tables import codes, column_of, raw
from woodlot.base.errors import InputError
from woodlot.schema import Schema, Target

NUMBERS = [str(number) for number in range(1, 61)]


def test_bounds_and_ranges_keep_their_order_in_training_and_at_prediction():
    rising = ["<0", "0", "<0.5", "<=0.5", "0.5", "10-20", "500", "500+", "> 500", "over $1,000"]
    table = column_of([*rising, *NUMBERS])
    assert codes(table.warnings) == ["censored_values"]
    trained = table.data["x"].to_pylist()[: len(rising)]
    assert np.all(np.diff(trained) > 0)
    assert trained == pytest.approx([0, 0, 0.5, 0.5, 0.5, 15, 500, 500, 500, 1000])

    schema = Schema.of_table(table, ["x"])
    from_json = schema.encode_rows([{"x": cell} for cell in rising])[0]
    from_file = schema.encode(raw("\n".join(["x", *(f'"{cell}"' for cell in rising)])))[0]
    assert from_json.values[:, 0].tolist() == from_file.values[:, 0].tolist() == trained


def test_a_column_of_exact_numbers_does_not_take_a_phone_number_for_a_range():
    with pytest.raises(InputError, match="not an exact number"):
        Schema.of_table(column_of(NUMBERS), ["x"]).encode_rows([{"x": "555-1234"}])


def test_most_rows_may_be_censored_and_at_many_bounds():
    table = column_of([*["<0,5"] * 300, *(f"{days}+" for days in range(40)), "1,5", *NUMBERS])
    assert (table.column("x").type, table.data["x"].null_count) == ("number", 0)
    assert table.data["x"][0].as_py() == pytest.approx(0.5)


@pytest.mark.parametrize(
    "cells",
    [
        ["0", "1", "2", "3+"] * 20,
        ["<18", "18-24", "25-64", "65+"] * 20,
        [*(f"555-{line}" for line in range(1000, 1100)), *NUMBERS[:15]],
    ],
)
def test_bands_and_hyphenated_codes_stay_text(cells):
    assert column_of(cells).data["x"].to_pylist() == cells


def test_a_bound_that_is_listed_in_missing_is_missing():
    table = column_of([">500", *NUMBERS], missing=[">500"])
    assert (table.data["x"][0].as_py(), table.warnings) == (None, [])
    assert np.isnan(Schema.of_table(table, ["x"]).encode_rows([{"x": ">500"}])[0].values[0, 0])


@pytest.mark.parametrize("cell", [">500", "<0.5", "500+", "≥ 70", "60-70", "trace", "inf"])
@pytest.mark.parametrize("n_rows", [1, 25, 200])
@pytest.mark.parametrize("task", [None, "regression"])
def test_a_target_with_inexact_cells_is_refused(cell, n_rows, task):
    with pytest.raises(InputError) as refusal:
        Target.infer(column_of([*NUMBERS, *[cell] * n_rows]), "x", task, None)
    assert refusal.value.code == "invalid_target"
    assert repr(cell) in refusal.value.message
    assert "`missing`" in refusal.value.message


@pytest.mark.parametrize(
    ("cell", "options", "value"),
    [
        (">500", {"types": {"x": "number"}}, 500),
        (">500", {"missing": [">500"]}, np.nan),
        ("Unknown", {}, np.nan),
        ("not recorded", {"missing": ["-999"]}, np.nan),
    ],
)
def test_a_target_whose_cells_are_settled_is_learnt(cell, options, value):
    table = column_of([cell, *NUMBERS], **options)
    target, _ = Target.infer(table, "x", None, None)
    assert target.encode(table)[:2] == pytest.approx([value, 1], nan_ok=True)


def test_a_few_values_with_a_bound_are_classes():
    target, _ = Target.infer(column_of(["0", "1", "2", "3+"] * 20), "x", None, None)
    assert target.classes == ["0", "1", "2", "3+"]


def test_a_model_is_not_measured_against_a_bound():
    target, _ = Target.infer(column_of(NUMBERS), "x", None, None)
    with pytest.raises(InputError, match="row 2, column 'x': '>500' is not an exact number"):
        target.encode(raw("x\n3\n>500\n"))


def test_a_frames_text_column_of_numbers_and_bounds_is_numeric():
    cells = [*range(0, 501, 5), *[">500"] * 5, *[None] * 5]
    y = [*range(0, 501, 5), *[900] * 5, *[-50] * 5]
    model = woodlot.DecisionTreeRegressor().fit(pd.DataFrame({"x": cells}), y)
    new = pd.DataFrame({"x": ["101", "500", ">500", "720", None]})
    assert model.predict(new).tolist() == pytest.approx([100, 500, 900, 900, -50])
    assert Schema.of_frame(pd.DataFrame({"x": NUMBERS})).columns[0].type == "category"
