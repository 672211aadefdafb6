"""A file at a limit is read, and one past it is refused, however small it is when packed."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pytest

from tests.io.formats import WRITERS, as_arrow, as_parquet, saved, workbook_of
from woodlot.base.errors import InputError
from woodlot.base.limits import Limits
from woodlot.io import read_file
from woodlot.schema import ReadOptions


def read(content, **limits):
    return read_file(
        content, ReadOptions(), Limits(**limits, setting_names={name: name for name in limits})
    ).cells


def check_limit(content, limit, least):
    assert read(content, **{limit: least}).num_rows
    with pytest.raises(InputError, match=f"limit of {least - 1:,}") as refusal:
        read(content, **{limit: least - 1})
    assert refusal.value.code == ("too_many_rows" if limit == "max_rows" else "too_large")
    assert f"({limit})" in refusal.value.message


@pytest.mark.parametrize("format", WRITERS)
def test_columns_and_cells(format):
    content = WRITERS[format]([{"a": "x", "b": 1, "c": 2}, {"a": "é" * 50, "b": 3, "c": 4}])
    check_limit(content, "max_columns", 3)
    check_limit(content, "max_cell_bytes", 100)


@pytest.mark.parametrize("format", WRITERS)
def test_rows(format):
    check_limit(WRITERS[format]([{"a": "x", "b": n} for n in range(5)]), "max_rows", 5)


def test_non_data_lines_do_not_count_as_rows():
    check_limit(b"a,b\n" + b"x,\n,2\n--,--\n" * 3 + b",\n" * 5000, "max_rows", 6)
    nested = [{"a": [{"b": 1}] * 5000}] * 2
    check_limit(json.dumps({"rows": nested}).encode(), "max_rows", 2)


@pytest.mark.parametrize(
    "content",
    [
        b"a,b\n" + b"1,2\n" * 5000 + b"1,2,3\n4,5\n",
        b"[" + b'{"a": 1},' * 5000,
        b'{"rows": [' + b'{"a": 1},' * 5000,
        b'{"a": 1}\n' * 5000 + b"{",
    ],
    ids=len,
)
def test_too_many_rows_are_refused_before_a_broken_end_is_reached(content, monkeypatch):
    monkeypatch.setattr("woodlot.io.csv_parser._SECTION_BYTES", 1000)
    with pytest.raises(InputError, match="more rows than the limit of 10 "):
        read(content, max_rows=10)


@pytest.mark.parametrize(
    "content", [b"a," * 10**6, b"a\n" + b"x" * 10**6, b'a\n"' + b"x,\n" * 10**6 + b'"'], ids=len
)
def test_an_endless_line_is_refused_by_its_number(content):
    with pytest.raises(InputError, match=r"^line [12] "):
        read(content, max_columns=100, max_cell_bytes=100)


def test_nesting_counts_brackets_outside_text():
    rows = [{"a": '[[[[\\"{{{{' * 150_000, "b": "\\"}, {"a": [[{"b": 1}]], "b": ""}]
    check_limit(json.dumps(rows).encode(), "max_json_depth", 5)


def test_the_unpacked_size_is_exact():
    check_limit(gzip.compress(b"a,b\n" + b"1,2\n" * (2**19 - 1)), "max_unpacked_mb", 2)


ZEROS = pa.table({"x": np.zeros(10**6)})
REPEATS = pa.table({"x": pa.DictionaryArray.from_arrays(np.zeros(500, np.int8), ["x" * 10**4])})
PACKED = {
    "parquet numbers": lambda: as_parquet(ZEROS),
    "parquet text": lambda: as_parquet(REPEATS, store_schema=False),
    "parquet lists": lambda: as_parquet(pa.table({"x": [["x" * 10**4] * 500]})),
    "arrow file": lambda: as_arrow(ZEROS, compression="zstd"),
    "arrow stream": lambda: as_arrow(ZEROS, pa.ipc.new_stream, "lz4"),
    "arrow dictionary": lambda: as_arrow(REPEATS, compression="zstd"),
    "arrow nulls": lambda: as_arrow(pa.table({"x": pa.nulls(10**6)})),
    "xlsx text": lambda: saved(workbook_of(Data=[["a"], *[["x" * 10**4]] * 500])),
}


@pytest.mark.parametrize("name", PACKED)
def test_a_small_file_that_unpacks_past_the_limit(name):
    content = PACKED[name]()
    assert len(content) < 100_000
    assert read(content, max_unpacked_mb=16).num_rows
    with pytest.raises(InputError, match="limit of 1 MB"):
        read(content, max_unpacked_mb=1)


@pytest.mark.parametrize("name", ["parquet numbers", "arrow file", "arrow stream"])
def test_rows_are_counted_before_anything_is_unpacked(name):
    with pytest.raises(InputError, match="more rows than the limit of 10 "):
        read(PACKED[name](), max_rows=10, max_unpacked_mb=1)


def test_a_sheet_with_a_value_far_from_its_table():
    workbook = workbook_of(Data=[("a", "b"), (1, 2)])
    workbook["Data"]["XFD1048576"].number_format = "0%"
    assert read(saved(workbook), max_unpacked_mb=1).num_rows == 1
    workbook["Data"]["XFD1048576"] = 1
    with pytest.raises(InputError, match="far from the table") as refusal:
        read(saved(workbook))
    assert refusal.value.code == "too_large"
