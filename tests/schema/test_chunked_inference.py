"""A file that is read in chunks gives the same table as when it is read whole."""

import io
import json
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from tests.schema.tables import as_csv, codes, raw
from woodlot.base.errors import InputError
from woodlot.io import StoredTable, read_chunks, write_parquet
from woodlot.schema import Column, ReadOptions, Schema, infer_chunks
from woodlot.schema.columns import CellParser, UnreadableCellError
from woodlot.schema.parsing import parse_cells

SIZE = 12_000
RANDOM = np.random.default_rng(0)
NUMBERS = RANDOM.permutation(10**6)[:SIZE].tolist()
TIMES = [datetime(2020, 1, 1) + timedelta(seconds=97 * each) for each in NUMBERS]


def stored(content, **options):
    options, file = ReadOptions(**options), io.BytesIO()

    def write(chunks):
        file.seek(0)
        file.truncate()
        write_parquet(chunks, file)

    _, profiles = infer_chunks(lambda: read_chunks(content.encode(), options), options, write, 2)
    return StoredTable(file).read(), profiles


@pytest.fixture
def in_chunks(monkeypatch):
    def shrink():
        monkeypatch.setattr("woodlot.io.csv_parser._SECTION_BYTES", 2**15)
        monkeypatch.setattr("woodlot.schema.profiles._MAX_COUNTED_STRINGS", 3000)
        monkeypatch.setattr("woodlot.schema.profiles._MAX_BUFFERED_KEYS", 100)
        monkeypatch.setattr("woodlot.schema.profiles._KEYS_AT_ONCE", 2048)

    return shrink


AMBIGUOUS_DATES = [f"{1 + n % 12}/{1 + n // 12 % 12}/{1900 + n % 99}" for n in NUMBERS]
LATE_SURPRISES = {
    "none": (NUMBERS, [], "number"),
    "a fraction": (NUMBERS, ["0.5"], "number"),
    "a code": (NUMBERS, ["007"], "text"),
    "a long code": (NUMBERS, ["4000123412341234"], "text"),
    "a stray word": (NUMBERS, ["refused"], "number"),
    "a bound": (NUMBERS, [">5000000"], "number"),
    "many words": (NUMBERS, [f"{n}x{n}" for n in range(500)], "text"),
    "a decimal comma": ([f"{1 + n % 999},{n % 1000:03}" for n in NUMBERS], ["2,5"], "number"),
    "a day past 12": (AMBIGUOUS_DATES, ["13/1/2000"], "datetime"),
    "a time of day": ([each.date() for each in TIMES], ["2020-01-01 10:00"], "datetime"),
    "values at all": ([""] * 3 * SIZE, NUMBERS[:50], "number"),
    "another case": (["Leeds", "York"] * (SIZE // 2), ["LEEDS"], "category"),
    "a version": (["3.1", "3.2"] * (SIZE // 2), ["3.10"], "category"),
    "repeats": ([f"c{n}" for n in range(SIZE // 4)] * 4, [], "category"),
    "sentinels": ([n / 1000 for n in NUMBERS], [-999] * 200, "number"),
}  # fmt: skip


@pytest.mark.parametrize("surprise", LATE_SURPRISES)
def test_what_only_the_last_rows_show_holds_for_all_rows(surprise, in_chunks):
    cells, late, kind = LATE_SURPRISES[surprise]
    content = as_csv([["n", "x"], *((n % 7, cell) for n, cell in enumerate([*cells, *late]))])
    whole, profiles = stored(content)
    in_chunks()
    table, chunked_profiles = stored(content)
    assert len(list(read_chunks(content.encode(), ReadOptions()))) > 1
    assert (table.data, codes(table.warnings)) == (whole.data, codes(whole.warnings))
    assert table.column("x").type == kind
    assert chunked_profiles[1].mean == pytest.approx(profiles[1].mean)
    exact = {"missing", "distinct", "min", "max", "commonest"}
    assert chunked_profiles[1].model_dump(include=exact) == profiles[1].model_dump(include=exact)
    if not table.column("x").case_variants:
        assert profiles[1].distinct == len(table.data["x"].drop_null().unique())
    schema = Schema.of_table(table, ["x"])
    np.testing.assert_array_equal(
        schema.encode(raw(content))[0].values, schema.encode(table)[0].values
    )


@pytest.mark.parametrize(
    ("late", "options", "message"),
    [("5%", {}, "mixes units"), ("two", {"types": {"x": "number"}}, f"row {SIZE + 1}, column 'x'")],
)
def test_a_late_unreadable_cell_is_refused(late, options, message, in_chunks):
    in_chunks()
    with pytest.raises(InputError, match=message):
        stored(as_csv([["x", "y"], *([cell, "a"] for cell in [*NUMBERS, late])]), **options)


def test_non_data_lines_are_dropped_in_any_chunk(in_chunks):
    in_chunks()
    rows = [["a", n] for n in NUMBERS]
    lines = [["k", "x"], *rows[:9000], ["", ""], ["k", "x"], *rows[9000:], ["Total", sum(NUMBERS)]]
    source = raw(as_csv(lines))
    assert codes(source.warnings) == ["blank_rows", "repeated_header", "totals_row"]
    assert source.row_numbers.tolist() == [*range(1, 9001), *range(9003, SIZE + 3)]


@pytest.mark.parametrize("is_lines", [True, False])
def test_long_json_may_change_its_keys_and_types(is_lines):
    rows = [{"a": n, "b": '},{"' * 40} for n in range(30_000)] + [{"a": "2,5", "c": [{"d": 1}]}]
    content = "\n".join(map(json.dumps, rows)) if is_lines else json.dumps(rows)
    assert len(list(read_chunks(content.encode(), ReadOptions()))) > 1
    table, _ = stored(content)
    assert table.data["a"].to_pylist() == [*range(30_000), 2.5]
    assert table.data["c"].null_count == 30_000


def one_by_one(cells, column):
    parser, values = CellParser(column), []
    for cell in cells:
        try:
            values.append(parser(cell))
        except UnreadableCellError:
            values.append("unreadable")
    return values


SPELLINGS = [
    "{:,.2f}", "${:,.0f}", "({:.3f})", "{:.1f}%", " {:.4f} €", "{:.2e}", ">{:.0f}", "{:.20f}",
    "0{:.0f}", "${:.1f}M", "{:.1f} kg", "-0,{:.0f}", "{:.0f}-9999999", "NA", "",
]  # fmt: skip
FORMATS = [
    "%d/%m/%Y %H:%M:%S", "%-m/%-d/%y %-I:%M %p", "%d%b%Y:%H:%M:%S.%f", " %Y年%m月%d日 %H:%M",
    "%Y%m%dT%H%M%SZ", "%Y-%m-%d %H:%M+05:30", "%d.%m.%Y", "%Y/%m/%d %M:%S",
    "31/%m/%Y %S:%H pm", "?",
]  # fmt: skip


@pytest.mark.parametrize(
    "rules",
    [
        {"type": "number"},
        {"type": "number", "decimal": ",", "reads_censored": True, "missing": ["1.5%"]},
        {"type": "number", "unit": "%", "largest": 50},
        {"type": "number", "unit": "kg"},
        {"type": "datetime", "day_first": True},
        {"type": "datetime", "day_first": False, "zone": "none", "first_year": 1921},
    ],
)
def test_a_long_column_is_read_as_its_cells_are_one_by_one(rules):
    if rules["type"] == "number":
        numbers = RANDOM.lognormal(3, 4, 6000).tolist()
        cells = [SPELLINGS[at % len(SPELLINGS)].format(each) for at, each in enumerate(numbers)]
    else:
        cells = [each.strftime(FORMATS[at % len(FORMATS)]) for at, each in enumerate(TIMES[:6000])]
    column = Column(name="x", **rules)
    values, is_unreadable = parse_cells(
        pa.chunked_array([[None, *cells[:99]], cells[99:]])[1:], column
    )
    found = np.where(is_unreadable, "unreadable", np.array(values.to_pylist(), object)).tolist()
    assert found == one_by_one(cells, column)
