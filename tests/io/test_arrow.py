"""The types of Parquet and Arrow keep their meaning."""

import uuid
from datetime import datetime, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.io.formats import as_arrow, as_parquet
from tests.schema.tables import codes, raw, typed
from woodlot.base.errors import InputError
from woodlot.schema import json_rows

NOON = datetime(2024, 1, 31, 12, tzinfo=timezone(timedelta(hours=2)))
KEY = uuid.UUID(int=7)
COLUMNS = {
    "decimal": (pa.array([Decimal("0.10"), Decimal("1.234")]), "number", [0.1, 1.234], []),
    "whole decimal": (pa.array([Decimal("3.00"), None]), "number", [3, None], []),
    "long decimal": (pa.array([Decimal(10**25 + 1)]), "text", [str(10**25 + 1)], ["identifier"]),
    "past 2**53": (pa.array([2**53 + 1, 1]), "text", [str(2**53 + 1), "1"], ["identifier"]),
    "unsigned": (pa.array([2**64 - 1], pa.uint64()), "text", [str(2**64 - 1)], ["identifier"]),
    "float32": (pa.array([0.1, 16.3], pa.float32()), "number", [0.1, 16.3], []),
    "float16": (pa.array(np.array([0.5], np.float16)), "number", [0.5], []),
    "nan": (pa.array([np.nan, 1.5, None]), "number", [None, 1.5, None], []),
    "infinity": (pa.array([1.5, 2, 3, np.inf]), "number", [1.5, 2, 3, "inf"], ["censored_values"]),
    "dictionary": (
        pa.array(["b", None, "a"]).dictionary_encode(),
        "category",
        ["b", None, "a"],
        [],
    ),
    "coded numbers": (pa.array([30, 10, 30]).dictionary_encode(), "number", [30, 10, 30], []),
    "large text": (pa.array([" a"], pa.large_string()), "category", ["a"], []),
    "text view": (pa.array(["a" * 20, None], pa.string_view()), "category", ["a" * 20, None], []),
    "bytes of text": (pa.array([b"fig"]), "category", ["fig"], []),
    "other bytes": (pa.array([b"\xff\xfe"]), "category", ["fffe"], []),
    "uuid": (pa.array([KEY.bytes], pa.uuid()), "category", [str(KEY)], []),
    "zone": (
        pa.array([NOON], pa.timestamp("ns", "+02:00")),
        "datetime",
        ["2024-01-31T10:00:00"],
        [],
    ),
    "date64": (pa.array([NOON.date()], pa.date64()), "datetime", ["2024-01-31"], []),
    "time": (pa.array([time(9, 5)], pa.time64("ns")), "time", ["09:05:00"], []),
    "duration": (pa.array([timedelta(hours=30)]), "number", [108_000], ["duration"]),
    "list": (pa.array([["a"], None]), "text", ['["a"]', None], ["nested_values"]),
    "struct": (pa.array([{"d": NOON.date()}]), "text", ['{"d": "2024-01-31"}'], ["nested_values"]),
    "nulls": (pa.nulls(2), "text", [None, None], ["empty_column"]),
}


@pytest.mark.parametrize("write", [as_parquet, as_arrow])
@pytest.mark.parametrize("name", COLUMNS)
def test_a_typed_column_keeps_its_meaning(name, write):
    cells, kind, values, warnings = COLUMNS[name]
    table = typed(write(pa.table({"x": cells})))
    found = [row["x"] for row in json_rows(table.data)]
    assert (table.columns[0].type, found, codes(table.warnings)) == (kind, values, warnings)


def test_a_frames_row_numbers_are_left_out_and_a_named_index_stays():
    frame = pd.DataFrame({"shop": ["a", "b", "c"], "sold": [5, 6, 7]}).iloc[[2, 0, 1]]
    table = typed(frame.to_parquet())
    assert (table.data.column_names, codes(table.warnings)) == (["shop", "sold"], ["index_column"])
    assert typed(frame.set_index("shop").to_parquet()).data["shop"].to_pylist() == ["c", "a", "b"]
    by_year = frame.set_index(pd.RangeIndex(2020, 2023, name="year"))
    assert typed(by_year.to_parquet()).data["year"].to_pylist() == [2020, 2021, 2022]


def test_metadata_that_contradicts_itself_does_not_end_the_process():
    whole = as_parquet(pa.table({"x": ["a", None]}), store_schema=False)
    optional, required = b"\x25\x02\x18\x01x", b"\x25\x00\x18\x01x"
    assert whole.count(optional) == 1
    with pytest.raises(InputError, match="Parquet file is damaged"):
        raw(whole.replace(optional, required))


def test_an_extension_type_gets_a_warning():
    frame = pd.DataFrame({"month": pd.period_range("2024-01", periods=2, freq="M")})
    assert codes(raw(frame.to_parquet()).warnings) == ["stored_values"]


@pytest.mark.parametrize(
    "options",
    [
        {"row_group_size": 2},
        {"use_dictionary": False, "column_encoding": {"word": "DELTA_BYTE_ARRAY"}},
        {"use_deprecated_int96_timestamps": True},
    ],
)
def test_each_way_of_writing_parquet(options):
    table = pa.table({"word": ["a", "b", "c"], "until": [datetime(9999, 12, 31, 23, 59, 59)] * 3})
    assert raw(as_parquet(table, **options)).cells == table


@pytest.mark.parametrize(
    ("table", "code", "message"),
    [
        (pa.table([[1], [2]], names=["a", " a"]), "duplicate_column", "named 'a'"),
        (pa.table({"a": pa.array([], pa.int8())}), "empty_table", "no rows"),
        (pa.table({"a": pa.array([10**17], pa.timestamp("s"))}), "unsupported_type", "'a'.*9999"),
    ],
)
def test_refusals(table, code, message):
    with pytest.raises(InputError, match=message) as refusal:
        raw(as_arrow(table))
    assert refusal.value.code == code


def test_a_large_row_group_of_many_columns_is_read_whole_and_in_order():
    random = np.random.default_rng(0)
    columns = {f"x.{at}": random.normal(size=70_000) for at in range(130)}
    table = pa.table(columns | {"word": random.choice(["a", "b"], 70_000)})
    content = as_parquet(table)
    assert len(content) > 2**26
    assert raw(content).cells.equals(table)
