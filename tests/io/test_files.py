"""Every format gives the clean CSV file's table, and a damaged file gives a refusal."""

import gzip
import json
from datetime import date, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.io.formats import WRITERS
from tests.schema.tables import as_csv, profile_columns, raw, schema_of, typed
from woodlot.base.errors import InputError
from woodlot.base.limits import Limits
from woodlot.io import read_file
from woodlot.schema import ReadOptions, infer_table, json_rows

SEEDED = settings(derandomize=True, deadline=None, database=None)
VALUES = {
    "count": st.integers(-(10**9), 10**9),
    "amount": st.integers(-(10**9), 10**9).map(lambda ticks: ticks / 1000),
    "flag": st.booleans(),
    "word": st.sampled_from(["fig", "Łódź", 'a "b", c', "two\nlines", " padded ", "NA"]),
    "code": st.sampled_from(["007", "012", "0345"]),
    "day": st.dates(date(1950, 1, 1), date(2100, 1, 1)),
    "timestamp": st.datetimes(datetime(1950, 1, 1), datetime(2100, 1, 1)).map(
        lambda timestamp: timestamp.replace(microsecond=0)
    ),
    "clock": st.times().map(lambda clock: clock.replace(microsecond=0)),
}
TABLES = st.lists(
    st.fixed_dictionaries({name: st.none() | values for name, values in VALUES.items()}),
    min_size=2,
    max_size=6,
).map(lambda rows: [{"id": f"r{n}"} | {k: row[k] for k in VALUES} for n, row in enumerate(rows)])


@settings(SEEDED, max_examples=12)
@given(TABLES, st.booleans())
def test_every_format_gives_the_same_table_and_the_same_features(rows, is_gzipped):
    files = [write(rows) for write in WRITERS.values()]
    files = list(map(gzip.compress, files)) if is_gzipped else files
    clean, sources = typed(files[0]), list(map(raw, files))
    for content in files:
        table, schema = typed(content), schema_of(content)
        assert table.data == clean.data
        expected = schema.encode(clean)[0].values
        for source in sources:
            np.testing.assert_array_equal(schema.encode(source)[0].values, expected)


NUMBER_SPELLINGS = [
    "{:.2f}".format,
    "{:,.2f}".format,
    " {:.2f} ".format,
    "{:.10e}".format,
    lambda number: f"(${-number:,.2f})" if number < 0 else f"${number:,.2f}",
    lambda number: f"{number:,.2f} €".translate(str.maketrans(",.", ".,")),
    lambda number: f"{number:,.2f}".translate(str.maketrans(",.", " ,")),
    lambda number: f"{number * 100:.0f}%",
]
DAY_SPELLINGS = ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%Y", "%d %b %Y", "%B %d, %Y"]


@settings(SEEDED, max_examples=80)
@given(
    st.lists(st.tuples(st.integers(-(10**8), 10**8), VALUES["day"]), max_size=4),
    st.tuples(st.sampled_from(NUMBER_SPELLINGS), st.sampled_from(DAY_SPELLINGS)),
    st.tuples(st.sampled_from(",;\t|"), st.sampled_from(["\n", "\r\n", "\r"])),
    st.sampled_from(["", "NA", "n/a", "NULL", "?", "#N/A"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_every_spelling_gives_the_same_values(pairs, spellings, dialect, missing, encoding):
    values = [(cents / 100, day) for cents, day in [(150, date(2024, 1, 31)), *pairs]]
    rows = [("x", spellings[0](number), day.strftime(spellings[1])) for number, day in values]
    grid = [("name", "amount", "day"), *rows, ("y", missing, missing)]
    table = typed(as_csv(grid, delimiter=dialect[0], lineterminator=dialect[1]).encode(encoding))
    assert [(row["amount"], row["day"]) for row in table.data.to_pylist()] == [
        *values,
        (None, None),
    ]


ROWS = [{"n": n, "x": n / 4, "word": "ab"[n % 2], "day": date(2024, 1, 1 + n)} for n in range(5)]


@pytest.mark.parametrize("format", WRITERS)
def test_a_damaged_file_gives_a_table_or_a_refusal(format):
    whole, random = WRITERS[format](ROWS), np.random.default_rng(0)
    n_refused = 0
    for trial in range(150):
        content = np.frombuffer(whole, np.uint8).copy()
        content[random.integers(len(content), size=2)] = random.integers(256, size=2)
        content = content[: random.integers(len(content))] if trial % 10 == 0 else content
        try:
            source = read_file(content.tobytes(), ReadOptions(), Limits(max_unpacked_mb=16))
            table = infer_table(source, ReadOptions())
        except InputError:
            n_refused += 1
            continue
        assert len(profile_columns(table)) == table.data.num_columns
        json.dumps(json_rows(table.data), allow_nan=False)
    assert n_refused > 10
