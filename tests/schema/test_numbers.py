"""Units, time zones, two-digit years, sentinels and censored values such as >500.

New rows must be on the scale of training. A censored value keeps its order in a feature, and is
rejected in a target.
"""

from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import woodlot
from tests.io.formats import as_parquet
from tests.schema.tables import as_csv, codes, column_of, raw, typed
from woodlot.base.errors import InputError
from woodlot.schema import Schema, Target

NOON = "2024-02-01 12:00"
QUARTERS = [str(number / 4) for number in range(1, 60)]
NUMBERS = [str(number) for number in range(1, 61)]


def scored(trained_on, cell):
    """The cell's first feature, which a JSON row and a file must agree on."""
    schema, found = Schema.of_table(column_of(trained_on), ["x"]), []
    for encode, source in (
        (schema.encode_rows, [{"x": cell}]),
        (schema.encode, raw(as_csv([["x", "n"], [cell, 1]]))),
    ):
        try:
            found.append(encode(source)[0].values[0, 0])
        except InputError as error:
            found.append(error.code)
    assert found[0] == found[1]
    return found[0]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$56.7M", "$900K", "$1.2B", "$ -", "($2K)"], [56_700_000, 900_000, 1.2e9, 0, -2000]),
        (["5 kg", "7,5 kg", "12 kg", "3"], [5, 7.5, 12, 3]),
        (["1 year", "2 years", "5 years"], [1, 2, 5]),
        (
            [*(f"{n}K" for n in range(1, 11)), "1.1M", "950"],
            [*range(1000, 11000, 1000), 1.1e6, 950],
        ),
        (["31:31:10", "9:05:00"], [113_470, 32_700]),
        (["0", "5%"], [0, 0.05]),
        (["$5", "6", "7 USD"], [5, 6, 7]),
        (["16Feb2021:06:00:00", "20210216T060000"], [datetime(2021, 2, 16, 6)] * 2),
        (["2021年02月16日"], [datetime(2021, 2, 16).date()]),
        (["25:00:00", "09:05"], [90_000, 32_700]),
        ([f"{n}.5M" for n in range(10)], [n * 1e6 + 5e5 for n in range(10)]),
        (["5 kg", "6 kg", "300 g"], ["5 kg", "6 kg", "300 g"]),
        (["3.1", "3.10", "3.2", "3.20"] * 2, ["3.1", "3.10", "3.2", "3.20"] * 2),
    ],
)
def test_values(cells, values):
    assert column_of(cells).data["x"].to_pylist() == values


@pytest.mark.parametrize(("spelling", "others"), [("{}A", []), ("{} Jan", []), ("{}00m", ["5k"])])
def test_a_suffix_that_is_not_a_unit_stays(spelling, others):
    cells = [*(spelling.format(n) for n in range(1, 16)), *others]
    assert column_of(cells).data["x"].to_pylist() == cells


@pytest.mark.parametrize("cells", [["$5", "€6"], ["5%", "6"], [f"{NOON}+09:00", NOON]])
def test_two_scales_in_a_column_are_refused_until_a_type_is_named(cells):
    with pytest.raises(InputError, match=r"column 'x' mixes .*`types`"):
        column_of(cells)
    for kind in ("text", "datetime" if NOON in cells else "number"):
        assert column_of(cells, types={"x": kind}).data["x"].null_count == 0


@pytest.mark.parametrize(
    ("trained_on", "cell", "expected"),
    [
        (["25", "30"], "25%", "unreadable_value"),
        (["25", "30"], "$25", 25),
        (["$25", "$30"], "€25", "unreadable_value"),
        (["$25", "$30"], "25 USD", 25),
        (["$25", "$30"], 25, 25),
        (["25%", "30%"], 25, "unreadable_value"),
        (["25%", "30%"], 0.4, 0.4),
        (["25%", "130%"], 1.2, 1.2),
        (["5 kg", "6 kg", "7 kg"], "8kg", 8),
        (["5 kg", "6 kg", "7 kg"], "8 lb", "unreadable_value"),
        ([f"{NOON}+09:00"], NOON, "unreadable_value"),
        ([NOON], f"{NOON}+09:00", "unreadable_value"),
        ([f"{NOON}+09:00"], "1970-01-01 09:00+09:00", 0),
        ([f"{NOON}Z"], "1970-01-01 01:00", 3600),
        (["01/13/50", "01/13/99"], "01/01/69", -365 * 86_400),
        (["3", "4", "other"] * 5, "4.0", 1),
        (["3.1", "3.2", "other"] * 5, "3.10", -1),
    ],
)
def test_new_rows_are_held_to_the_scale_of_training(trained_on, cell, expected):
    assert scored(trained_on, cell) == expected


def test_a_typed_zone_counts_too():
    tokyo = pd.to_datetime([NOON]).tz_localize("Asia/Tokyo")
    table = typed(as_parquet(pa.table({"x": tokyo})))
    for schema in (Schema.of_table(table, ["x"]), Schema.of_frame(pd.DataFrame({"x": tokyo}))):
        assert schema.encode(table)[0].values[0, 0] == tokyo[0].timestamp()
        with pytest.raises(InputError, match="has no zone"):
            schema.encode(pd.DataFrame({"x": tokyo.tz_localize(None)}))


@pytest.mark.parametrize(
    ("name", "years"),
    [("born", [1950]), ("born", [1931, 1999, 2004]), ("x", [1950, 1968]), ("x", [1995, 2024])],
)
def test_two_digit_years_lie_together_and_not_in_the_future(name, years):
    table = typed(as_csv([[name], *([f"01/13/{year % 100:02}"] for year in years)]))
    assert [day.year for day in table.data[name].to_pylist()] == years


@pytest.mark.parametrize("cells", [[*QUARTERS, "2.05"], [str(n / 10) for n in range(60)]])
def test_numbers_from_two_exports_stay_numbers(cells):
    table = column_of([*cells, "1.50"])
    assert (table.column("x").type, codes(table.warnings)) == ("number", ["digit_codes"])


@pytest.mark.parametrize("numbers", [QUARTERS, ["0", "1"] * 20])
def test_infinity_is_larger_than_every_number(numbers):
    table = column_of(["-inf", *sorted(numbers, key=float), "1e30", "inf"])
    values = Schema.of_table(table, ["x"]).encode(table)[0].values[:, 0]
    assert np.isfinite(values).all()
    assert values[0] < values[1:-1].min() <= values[1:-1].max() < values[-1]


@pytest.mark.parametrize("mark", ["-200", "-999", "9999", "-99.9"])
def test_a_sentinel_gets_a_warning_and_is_refused_in_a_target(mark):
    cells = QUARTERS * 3 + [mark] * 20
    table = column_of(cells)
    assert (codes(table.warnings), mark in table.warnings[0]["message"]) == (
        ["sentinel_values"],
        True,
    )
    with pytest.raises(InputError, match="`missing`"):
        Target.infer(table, "x", None, None)
    for options in ({"missing": [mark]}, {"types": {"x": "number"}}):
        assert Target.infer(column_of(cells, **options), "x", None, None)[0].task == "regression"


@pytest.mark.parametrize(
    "cells", [[*range(100), *[99] * 30], [*range(-200, 0), *[-200] * 30], [*QUARTERS, *[500] * 30]]
)
def test_a_common_extreme_is_not_a_sentinel(cells):
    assert not column_of(cells).warnings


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
def test_read_options_make_an_inexact_target_usable(cell, options, value):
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
