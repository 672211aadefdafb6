"""A column has one unit, zone and century, and new rows are held to them."""

from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.schema.formats import as_parquet
from tests.schema.tables import as_csv, codes, column_of, raw, typed
from woodlot.base.errors import InputError
from woodlot.schema import Schema, Target

NOON = "2024-02-01 12:00"
AMOUNTS = [str(number / 4) for number in range(1, 60)]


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
def test_a_suffix_that_is_no_unit_stays(spelling, others):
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


@pytest.mark.parametrize("cells", [[*AMOUNTS, "2.05"], [str(n / 10) for n in range(60)]])
def test_amounts_from_two_exports_stay_numbers(cells):
    table = column_of([*cells, "1.50"])
    assert (table.column("x").type, codes(table.warnings)) == ("number", ["digit_codes"])


@pytest.mark.parametrize("numbers", [AMOUNTS, ["0", "1"] * 20])
def test_infinity_is_larger_than_every_number(numbers):
    table = column_of(["-inf", *sorted(numbers, key=float), "1e30", "inf"])
    values = Schema.of_table(table, ["x"]).encode(table)[0].values[:, 0]
    assert np.isfinite(values).all()
    assert values[0] < values[1:-1].min() <= values[1:-1].max() < values[-1]


@pytest.mark.parametrize("mark", ["-200", "-999", "9999", "-99.9"])
def test_a_mark_far_from_the_other_values_is_named_and_refused_in_a_target(mark):
    cells = AMOUNTS * 3 + [mark] * 20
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
    "cells", [[*range(100), *[99] * 30], [*range(-200, 0), *[-200] * 30], [*AMOUNTS, *[500] * 30]]
)
def test_a_common_extreme_is_no_mark(cells):
    assert not column_of(cells).warnings
