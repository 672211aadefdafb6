"""Each column gets the type and the values that its writer meant, or a warning."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.reviews import noise
from tests.schema.tables import codes, column_of, profile_columns, typed
from woodlot.base.errors import InputError
from woodlot.io import StoredTable, write_parquet
from woodlot.schema import json_rows

MANY = [str(number) for number in range(30)]


def read(cells, **options):
    table = column_of(cells, **options)
    return (
        table.column("x").type,
        [row["x"] for row in json_rows(table.data)],
        codes(table.warnings),
    )


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ([" 1", "+2 ", "1e3", ".5"], [1, 2, 1000, 0.5]),
        (["1", "NA", " ", "n/a", "?", "#DIV/0!", "NaN", "None"], [1, *[None] * 7]),
        (["1,5", "2,250"], [1.5, 2.25]),
        (["1,234.5", "2,000", "12,34,567"], [1234.5, 2000, 1234567]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1\u00a0234,5", "1'000"], [1234.5, 1000]),
        (["$1,200.50", "($3)", "-$4", "$-5"], [1200.5, -3, -4, -5]),
        (["12,50 €", "3- ", "\u22124"], [12.5, -3, -4]),
        (["12.3%", "50 %"], [0.123, 0.5]),
        (["\uff11\uff12", "3"], [12, 3]),
        (["1800000000", "1800000010", "999999999999999"], [1800000000, 1800000010, 10**15 - 1]),
        (["0.12345678901234567", "1e300"], [0.12345678901234567, 1e300]),
    ],
)
def test_numbers(cells, values):
    assert read(cells) == ("number", values, [])


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["True", "FALSE", "NA"], "boolean", [True, False, None]),
        (["Yes", " No"], "category", ["Yes", "No"]),
        (["007", "A12"], "category", ["007", "A12"]),
        (["MALE", "FEMALE", "NA", "?"], "category", ["MALE", "FEMALE", None, None]),
        (["None", "Mild"], "category", ["None", "Mild"]),
        (["+", "-"], "category", ["+", "-"]),
        (["1.2.10", "1.3.11"], "category", ["1.2.10", "1.3.11"]),
        (["9:05", "1:30 PM", "12 am"], "time", ["09:05:00", "13:30:00", "00:00:00"]),
        (["2024-02-01", ""], "datetime", ["2024-02-01", None]),
        (["01/02/2024", "13/02/24"], "datetime", ["2024-02-01", "2024-02-13"]),
        (["01/02/99", "13/02/24"], "datetime", ["1999-02-01", "2024-02-13"]),
        (["2/1/2024", "2/13/2024"], "datetime", ["2024-02-01", "2024-02-13"]),
        (["1 Feb 2024", "February 1st, 2024", "01-FEB-24"], "datetime", ["2024-02-01"] * 3),
        (["2024-02-01T12:00:00+02:00"], "datetime", ["2024-02-01T10:00:00"]),
        (["2024-02-01 12:00 +0200", "2024/2/1 10 am UTC"], "datetime", ["2024-02-01T10:00:00"] * 2),
    ],
)
def test_other_types(cells, kind, values):
    assert read(cells) == (kind, values, [])


@pytest.mark.parametrize(
    ("cells", "kind", "first", "code", "option"),
    [
        (["1.234", "5"], "number", 1.234, "ambiguous_number", "decimal"),
        (["1,234", "5"], "number", 1234, "ambiguous_number", "decimal"),
        (["01/02/2024"], "datetime", "2024-01-02", "ambiguous_date", "day_first"),
        (["01.02.2024"], "datetime", "2024-02-01", "ambiguous_date", "day_first"),
        (["refused"] * 30 + MANY, "number", None, "stray_values", "missing"),
        (["inf", *MANY], "number", "inf", "censored_values", "missing"),
        (["3+", *"012012012"], "category", "3+", "stray_values", "missing"),
        (["NA", "EU"], "category", "NA", "na_category", "missing"),
        (["Yes", "yes", "No"], "category", "Yes", "case_variants", "types"),
        (["007", "012", "345"], "text", "007", "identifier", "types"),
        (["007", "12"] * 3, "category", "007", "digit_codes", "types"),
        (["007", "unlisted", *MANY], "text", "007", "identifier", "types"),
        (
            ["4000123412341234", "4000123412341235"],
            "text",
            "4000123412341234",
            "identifier",
            "types",
        ),
    ],
)
def test_ambiguities_name_the_column_an_example_and_an_option(cells, kind, first, code, option):
    found_kind, values, found_codes = read(cells)
    assert (found_kind, values[0], found_codes) == (kind, first, [code])
    warning = column_of(cells).warnings[0]
    assert warning.get("column") == "x"
    assert all(part in warning["message"] for part in ("'x'", repr(cells[0]), f"`{option}`"))


def test_free_text_gets_no_advice_that_would_cost_it_its_features():
    notes = noise(400)
    table = column_of([*notes, *notes, notes[0].upper()])

    assert (table.column("x").content, table.warnings) == ("free_text", [])


@pytest.mark.parametrize(
    ("cells", "options", "kind", "values"),
    [
        (["1.234", "5"], {"decimal": ","}, "number", [1234, 5]),
        (["01/02/2024"], {"day_first": True}, "datetime", ["2024-02-01"]),
        (["-999", "-999.0", "x", "NA", "1"], {"missing": [-999, "x"]}, "number", [None] * 4 + [1]),
        (["NA", "EU"], {"missing": ["NA"]}, "category", [None, "EU"]),
        (["NA", "Europe"], {"missing": []}, "category", ["NA", "Europe"]),
        (["007", "012"], {"types": {"x": "number"}}, "number", [7, 12]),
        (["20", "30"], {"types": {"x": "category"}}, "category", ["20", "30"]),
        (["Yes", "n"], {"types": {"x": "boolean"}}, "boolean", [True, False]),
    ],
)
def test_options_resolve_ambiguities(cells, options, kind, values):
    assert read(cells, **options) == (kind, values, [])


@pytest.mark.parametrize("options", [{}, {"day_first": True}])
@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["13/02/85", "01/02/55"], "'01/02/55', which was read as 1955-02-01"),
        (["3-Feb-58 10:00:00.0000"], "read as 1958-02-03"),
        (["24-01-15", "24-02-01"], "'24-01-15', which was read as 2015-01-24"),
    ],
)
def test_an_ambiguous_two_digit_year_gets_a_warning(cells, words, options):
    (warning,) = column_of(cells, **options).warnings
    assert (warning["code"], words in warning["message"]) == ("ambiguous_year", True)


def test_a_given_type_must_fit():
    with pytest.raises(InputError, match="row 2, column 'x': 'two'"):
        column_of(["1", "two"], types={"x": "number"})
    with pytest.raises(InputError, match="did you mean 'income'"):
        typed("income\n1\n", types={"incme": "number"})


def test_other_columns_decide_the_decimal_mark():
    table = typed("a\tb\n1,234\t0,5\n")
    assert (json_rows(table.data), table.warnings) == ([{"a": 1.234, "b": 0.5}], [])


def test_a_type_comes_from_the_whole_column():
    assert read(["1"] * 3000 + ["2,5"])[1][-1] == 2.5
    assert read(["1"] * 3000 + ["007"])[0] == "category"


def test_unique_tickets_are_flagged():
    kind, _, warnings = read([f"T-{number}" for number in range(50_000)])
    assert (kind, warnings) == ("text", ["identifier"])


@pytest.mark.parametrize("count", [255, 256, 257, 4000])
def test_many_categories_stay_categories(count):
    kind, values, warnings = read([f"shop {row % count}" for row in range(8000)])
    assert (kind, len(set(values)), warnings) == ("category", count, [])


def test_json_columns():
    rows = [
        {"mixed": 1.234, "text": "2.5", "nested": {"a": 1}, "long": 2**60 + 1, "empty": None},
        {"mixed": "2,5", "text": "NA", "nested": None, "long": 2**70},
    ]
    table = typed(rows)
    assert [c.type for c in table.columns] == ["number", "number", "text", "text", "text"]
    assert table.data["mixed"].to_pylist() == [1.234, 2.5]
    assert table.data["long"].to_pylist() == [str(2**60 + 1), str(2**70)]


def test_profile():
    profile = profile_columns(column_of(["3", "", "3", "9"]))[1]
    assert profile.model_dump() == {
        "is_quantity": None,
        "name": "x",
        "type": "number",
        "missing": 1,
        "distinct": 2,
        "min": 3,
        "max": 9,
        "mean": 5,
        "commonest": None,
        "content": None,
    }


def test_profiles_of_other_types():
    table = typed("day,at,plan,id,none\n2024-03-01,9:30,b,01,\n2024-01-02,,a,02,\n,8:00,a,03,\n")
    day, at, plan, code, none = profile_columns(table)
    assert (day.min, day.max, day.distinct, day.mean) == ("2024-01-02", "2024-03-01", 2, None)
    assert (at.min, at.max, at.missing) == ("08:00:00", "09:30:00", 1)
    assert [(each.value, each.rows) for each in plan.commonest] == [("a", 2), ("b", 1)]
    assert (code.distinct, code.commonest, none.distinct, none.missing) == (3, None, 0, 3)


@pytest.mark.parametrize(
    "repeated", [[], ["", "", "NA", " t7", "t7", "t8", "same-head-1-same-tail"]]
)
def test_the_identifiers_of_a_long_table_are_kept_and_counted_exactly(repeated):
    cells = [f"t{n}" for n in range(20_000)] + [f"same-head-{n}-same-tail" for n in range(3)]
    table = column_of([*cells, *repeated])
    tidied = [None if cell in ("", "NA") else cell.strip() for cell in repeated]
    assert table.data["x"].to_pylist() == cells + tidied
    assert profile_columns(table)[1].distinct == len(cells)


def test_serial_dates_get_a_warning_and_are_read_on_request():
    content = "order_date,salary\n45292,45292\n45323.5,50000\n"
    (warning,) = typed(content).warnings
    assert (warning["code"], warning.get("column")) == ("serial_dates", "order_date")
    assert "45292, which as a spreadsheet's date is 2024-01-01; set `types`" in warning["message"]
    table = typed(content, types={"order_date": "datetime"})
    days = [row["order_date"] for row in json_rows(table.data)]
    assert (days, table.warnings) == (["2024-01-01T00:00:00", "2024-02-01T12:00:00"], [])
    assert codes(column_of(range(45_292, 45_310)).warnings) == ["serial_dates"]
    with pytest.raises(InputError, match="'2024' is not a date"):
        typed("year\n2024\n", types={"year": "datetime"})


def test_parquet_keeps_values_rules_and_warnings():
    table = typed("a;a.b;day;at;ok\n1,5;007;01.02.2024;9:30;true\n;012;;;\n")
    file = io.BytesIO()
    write_parquet([table], file)
    assert StoredTable(file).read() == table
    assert StoredTable(file).read(["day", "a"]) == table.select(["day", "a"])
    assert codes(StoredTable(file).read(["day"]).warnings) == ["ambiguous_date"]
    with pytest.raises(InputError, match="did you mean 'day'"):
        StoredTable(file).read(["days"])


def test_a_dataset_of_a_newer_format_is_refused_whatever_its_fields():
    file = io.BytesIO()
    pq.write_table(pa.table({"a": [1]}, metadata={"woodlot": '{"version": 2}'}), file)
    with pytest.raises(InputError, match=r"format version 2.*upgrade"):
        StoredTable(file)


def test_our_own_limit_on_metadata_replaces_pyarrows(monkeypatch):
    file = io.BytesIO()
    write_parquet([typed("a\n1\n")], file)
    monkeypatch.setattr("woodlot.io.stored._MAX_METADATA_BYTES", 100)
    with pytest.raises(OSError, match="size limit"):
        StoredTable(file)


def test_a_date_that_its_zone_moves_past_the_year_9999_is_not_parsed():
    table = column_of(["2024-01-01 10:00Z", "9999-12-31 23:00-05:00"])
    assert [row["x"] for row in json_rows(table.data)][1] == "9999-12-31 23:00-05:00"


@pytest.mark.parametrize(
    ("n_numbers", "words", "kind"),
    [
        (12, ["A", "B", "C"] * 36, "category"),
        (12, ["refused"] * 108, "number"),
        (12, ["refused", "unsure"], "number"),
        (60, ["refused", "unsure"] * 90, "number"),
    ],
)
def test_a_few_numbers_that_several_words_outnumber_are_categories(n_numbers, words, kind):
    assert read([*map(str, range(1, n_numbers + 1)), *words])[0] == kind
