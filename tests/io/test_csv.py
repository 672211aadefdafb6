"""A file as people save it gives the clean file's table, or a message that names the cause."""

import gzip
import itertools
import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from tests.schema.tables import as_csv, codes, raw, typed
from woodlot.base.errors import InputError
from woodlot.io import read_file, read_rows
from woodlot.io.csv_parser import escape_formula, unescape_formulas
from woodlot.schema import ReadOptions, json_rows

ROWS = [
    {"city": "Besançon", "rent": 1200.5, "rooms": 3, "lift": True},
    {"city": "Paris, 5e", "rent": 980.25, "rooms": None, "lift": False},
    {"city": "Orléans", "rent": 640.0, "rooms": 2, "lift": True},
]
GRID = [list(ROWS[0]), *(list(row.values()) for row in ROWS)]
CLEAN = as_csv(GRID)
HEADER, BODY = CLEAN.split("\n", 1)

SPELLINGS = {
    "clean": (CLEAN, []),
    "crlf": (CLEAN.replace("\n", "\r\n"), []),
    "bare cr": (CLEAN.replace("\n", "\r"), []),
    "no last line end": (CLEAN.strip(), []),
    "blank lines": ("\n" + CLEAN.replace("\n", "\n\n") + "  \n", []),
    "line of spaces": (f"{HEADER}\n   \n{BODY}", []),
    "semicolons": (as_csv(GRID, delimiter=";"), []),
    "decimal commas": (as_csv(GRID, delimiter=";").replace(".", ","), []),
    "tabs": (as_csv(GRID, delimiter="\t"), []),
    "pipes": (as_csv(GRID, delimiter="|"), []),
    "excel hint": ("sep=;\n" + as_csv(GRID, delimiter=";"), []),
    "all quoted": (as_csv(GRID, quoting=1), []),
    "padded quotes": (as_csv(GRID, quoting=1).replace('","', '" , "'), []),
    "blank columns": (as_csv([["", *row, ""] for row in GRID]), []),
    "rows end in a comma": (HEADER + "\n" + BODY.replace("\n", ",\n"), []),
    "header ends in a comma": (f"{HEADER},\n{BODY}", []),
    "title": ("Rents, by city\n\n" + CLEAN, ["title"]),
    "padded title": ("Rents,,,\nExported:,today,,\n" + CLEAN, ["title"]),
    "empty cells": (f"{HEADER}\n,,,\n{BODY},,,\n", ["blank_rows"]),
    "empty cells last": (CLEAN + ",,,\n", ["blank_rows"]),
    "header twice": (f"{HEADER}\n{CLEAN}", ["repeated_header"]),
    "totals": (CLEAN + "Total,2820.75,5,\n", ["totals_row"]),
    "totals without a label": (CLEAN + ",2820.75,,\n", ["totals_row"]),
    "units": (f"{HEADER}\n,EUR/month,-,\n{BODY}", ["units_row"]),
    "units in brackets": (f"{HEADER}\n(name),[€],(count),\n{BODY}", ["units_row"]),
    "a rule of dashes": (f"{HEADER}\n----,----,-----,----\n{BODY}", ["dashed_rows"]),
    "a row of dashes": (CLEAN + "-,-,-,-\n", ["dashed_rows"]),
    "footer": (CLEAN + "\nSource: a survey\n", ["footer"]),
    "footer in a row of its own": (CLEAN + "Source: a survey,,,\n* in euros,,,\n", ["footer"]),
    "pandas margins": (CLEAN + "All,2820.75,5,\n", ["totals_row"]),
    "joined files with marks": (f"\ufeff{HEADER}\n\ufeff{CLEAN}", ["repeated_header"]),
    "byte-order mark": (CLEAN.encode("utf-8-sig"), []),
    "utf-16": (CLEAN.encode("utf-16"), []),
    "utf-16 without a mark": (CLEAN.encode("utf-16-le"), []),
    "windows-1252": (CLEAN.encode("cp1252"), ["guessed_encoding"]),
    "combining accents": (CLEAN.replace("é", "e\u0301"), []),
    "gzip": (gzip.compress(CLEAN.encode()), []),
    "json array": (json.dumps(ROWS, indent=2), []),
    "padded keys": (json.dumps(ROWS).replace('"rent"', '" rent "'), []),
    "json object": (json.dumps({"rows": ROWS}), []),
    "json lines": ("\r\n".join(map(json.dumps, ROWS)), []),
    "gzipped json": (gzip.compress(json.dumps(ROWS).encode()), []),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_table(spelling):
    content, expected_warnings = SPELLINGS[spelling]
    table = typed(content)
    assert json_rows(table.data) == ROWS
    assert codes(table.warnings) == expected_warnings


@pytest.mark.parametrize("word", ["£5 note", "Łódź", "Ann 👩\u200d🔬", "Москва", "°C"])
@pytest.mark.parametrize("repeats", [1, 30])
def test_utf8_is_never_taken_for_a_code_page(word, repeats):
    source = raw("name,amount\n" + f"{word},0.13\n" * repeats)
    assert source.cells["name"][0].as_py() == word


def test_the_reading_is_reported(tmp_path):
    path = tmp_path / "rents"
    path.write_bytes(gzip.compress(("Rents\n" + as_csv(GRID, delimiter=";")).encode("utf-16")))
    assert read_file(path, ReadOptions()).reading.model_dump() == {
        "format": "csv",
        "compression": "gzip",
        "sheet": None,
        "encoding": "utf-16",
        "delimiter": ";",
        "header_row": 2,
    }


def test_options_override_what_is_found():
    content = "a:b\nc:d\nя:1\n".encode("koi8-r")
    source = raw(content, delimiter=":", encoding="koi8-r", header_row=2)
    assert json_rows(source.cells) == [{"c": "я", "d": "1"}]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1,2\n3,4\n", ["doubtful_header"]),
        ("Ann,39,clerk\nBen,50,cook\n", ["no_header"]),
        ("flat,red,edible\nbell,red,toxic\nflat,white,toxic\n", ["no_header"]),
        ("0,1,2\n5.1,3.5,1.4\n4.9,3.0,1.3\n", ["doubtful_header"]),
        ("land,1/22/20,1/23/20\nPeru,4,9\nChad,0,2\n", []),
        ("shop,town,2024\nnorth,Ely,7\n", []),
        ("item,other,n\nfig,other,7\n", []),
    ],
)
def test_a_first_row_of_data_does_not_silently_become_the_header(content, expected):
    assert codes(raw(content).warnings) == expected


def test_a_file_without_a_header():
    assert raw("1,2\n3,4\n", header_row=0).cells.to_pydict() == {
        "column_1": ["1", "3"],
        "column_2": ["2", "4"],
    }


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("x\n7\n", [7]),
        ("x\n1,5\n2,25\n", [1.5, 2.25]),
        ("x\n1\n\n3\n\n", [1, None, 3]),
        ('x\n"a, b"\nc\n', ["a, b", "c"]),
        ("x\na\nb|c\nd\n", ["a", "b|c", "d"]),
    ],
)
def test_one_column(content, values):
    assert typed(content).data.to_pydict() == {"x": values}


def test_awkward_names_round_trip():
    names = ["[id]", "mass [kg]", 'a,"b"', "größe", "<b>x</b>", "=1+1", "two\nlines"]
    assert typed(as_csv([names, range(7)])).data.column_names == names


def test_a_row_called_total_is_data_unless_it_adds_up():
    table = typed("brand,litres\nShell,10\nEsso,20\nTotal,12\n")
    assert table.data.num_rows == 3
    assert codes(table.warnings) == ["possible_totals_row"]


@pytest.mark.parametrize(
    ("content", "n_rows", "expected"),
    [
        ("a,b\n1,10\n2,20\n4,35\n7,65\n", 3, ["totals_row"]),
        ("a,b\n1,10\n2,20\n4,35\n7,40\n", 4, []),
        ("a,b\n1,10\n2,20\n3,30\n", 3, []),
        ("n,a,b\nx,1,10\ny,2,20\nz,4,35\n,7,40\n", 4, ["possible_totals_row"]),
        ("n,a\nTotal,7\nx,1\ny,2\nz,4\n", 4, ["possible_totals_row"]),
        ("n,a\nx,1\ny,5\nTotal,6\nAverage,3\n", 4, ["possible_totals_row"]),
        ("n,a\nTotal,7\nEsso,1\nTotal,2\nEsso,4\n", 4, []),
        ("a,b\n+,-\n-,-\n-,+\n", 3, []),
        ("sex,size\nm,\nf,2\nf,3\n", 3, []),
        ("name,size\nAnn,m\nBen,2\nCy,3\n", 3, []),
    ],
)
def test_rows_that_only_resemble_totals_dashes_or_units_stay(content, n_rows, expected):
    source = raw(content)
    assert source.cells.num_rows == n_rows
    assert codes(source.warnings) == expected


def test_rows_keep_their_numbers_when_others_are_left_out():
    source = raw("a,b\n1,x\n,\n2,y\n-,-\n,\n3,z\n,\n")
    assert source.row_numbers.tolist() == [1, 3, 6]
    assert source.warnings[0]["message"].endswith("3 rows with only empty cells: row 2, 5, 7")
    assert raw("a,b\n1,x\n2,y\n,\n").row_numbers is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_an_accent_is_found_after_megabytes_without_one(encoding):
    content = "city,n\n" + "Paris,1\n" * 150_000 + "Besançon près d'Orléans,2\n" * 50_000
    cities = raw(content.encode(encoding)).cells["city"]
    assert cities.unique().to_pylist() == ["Paris", "Besançon près d'Orléans"]


def test_a_long_file_is_read_in_sections_that_respect_quotes_and_lines(tmp_path):
    row, path = '1,"' + "words, and a line end\n" * 40 + '"\n', tmp_path / "long.csv"
    path.write_text("n,note\n" + row * 40_000 + '2, "padded"\n')
    notes = read_file(path, ReadOptions()).cells["note"]
    assert (len(notes), notes.unique().to_pylist()) == (40_001, [row[3:-2], "padded"])
    path.write_text("n,note\n" + row * 40_000 + "2,a,b\n3,c\n")
    with pytest.raises(InputError, match=f"line {41 * 40_000 + 2} has 3 cells"):
        read_file(path, ReadOptions())


@pytest.mark.parametrize(
    ("content", "options", "kind"),
    [
        (",a\n0,x\n1,y\n", {}, "text"),
        (",a\n17,x\n4,y\n", {}, "text"),
        (",,a\n,17,x\n,4,y\n", {}, "text"),
        ("Unnamed: 0,a\n17,x\n4,y\n", {}, "text"),
        (",a\n4,x\n4,y\n", {}, "number"),
        (",a\n1.5,x\n4,y\n", {}, "number"),
        ("1,x\n2,y\n", {"header_row": 0}, "text"),
        ("17,x\n4,y\n", {"header_row": 0}, "number"),
    ],
)
def test_a_saved_index_is_left_out(content, options, kind):
    assert [column.type for column in typed(content, **options).columns] == [kind, "category"]


LONG = "a,b\n" + "1,x\n" * 5000


@pytest.mark.parametrize(
    ("content", "code", "message"),
    [
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "ragged_row", "line 3 has 2 cells"),
        ('a,b\n"x\ny",1\n\n2,3,4\n5,6\n', "ragged_row", "line 5 has 3 cells"),
        ("a,b\nx,1\ny,2\nz\n", "ragged_row", "line 4"),
        pytest.param(LONG + "2\n3,y\n", "ragged_row", "line 5002", id="late ragged row"),
        pytest.param(LONG + '2,"y\n3,z\n', "unclosed_quote", "line 5002", id="late quote"),
        ('a,b\n1,"x\n2,y\n3,"z\n4,w\n', "unclosed_quote", "line 2"),
        ("Title\na,b, a\n1,2,3\n", "duplicate_column", "line 2 names both column 1 and column 3"),
        ("", "empty_table", "empty"),
        ("a,b\n", "empty_table", "no rows"),
        ("[]", "empty_table", "no rows"),
        (b"PK\x03\x04\x14\0", "unreadable_file", "workbook is damaged"),
        (b"PAR1\x15\x04", "unreadable_file", "Parquet"),
        (b"ARROW1\0\0", "unreadable_file", "Arrow"),
        (b"\x89PNG\r\n", "unsupported_format", "an image"),
        (b"\xd0\xcf\x11\xe0", "unreadable_file", "workbook is damaged"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "unreadable_file", "cut short"),
        ("a,b\n1,x\0\n", "unreadable_file", "line 2"),
        ('{"a": 1}\n{"a": }\n', "invalid_json", "line 2"),
        pytest.param("[" * 100_000, "invalid_json", "recursion", id="deep nesting"),
        ('[{"a": 1}, 5]', "invalid_rows", "row 2"),
        ('["a", "b"]\n[1, 2]\n', "invalid_json", "line 2"),
        ('[{"a": 1}, {"a ": 2}]', "duplicate_column", "named 'a'"),
        ('{"a": [1, 2]}', "invalid_rows", "array of objects"),
    ],
)
def test_refusals_name_their_cause(content, code, message):
    with pytest.raises(InputError, match=message) as refusal:
        raw(content)
    assert refusal.value.code == code


@pytest.mark.parametrize(
    "options", [{"delimiter": "ab"}, {"encoding": "hex"}, {"header_row": -1}, {"sep": ","}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValidationError):
        ReadOptions(**options)


def test_unused_options_get_a_warning():
    source = raw('[{"a": 1}]', sheet="Data", delimiter=";", encoding="utf-8", header_row=2)
    assert codes(source.warnings) == ["parameter_unused"] * 3


def test_json_cells_keep_their_types():
    rows = [{"a": 1, "b": "x", "c": 2**70}, {"a": "1", "b": None, "c": [True]}]
    assert json_rows(read_rows(rows).cells) == rows


CELLS = st.text(alphabet='ab1 ,;"\n\r\té', max_size=6)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=6), st.sampled_from(",;\t|"))
def test_written_cells_are_read_back(pairs, delimiter):
    rows = [[str(number), *pair] for number, pair in enumerate(pairs)]
    text = as_csv([["n", "p", "q"], *rows], delimiter=delimiter, lineterminator="\r\n")
    # A line of spaces takes the file past pyarrow, to the reader for irregular files.
    for content in (text, text.replace("\r\n", "\r\n \r\n", 1)):
        cells = json_rows(raw(content, quotes=True).cells)
        assert [[cell or "" for cell in row.values()] for row in cells] == rows


@settings(derandomize=True, deadline=None, max_examples=400, database=None)
@given(
    st.text(alphabet='a01.,;"\n\r -:[{}]é', max_size=30).map(str.encode) | st.binary(max_size=20)
)
def test_any_bytes_give_a_table_or_a_refusal(content):
    try:
        table = typed(content)
    except InputError:
        return
    assert table.data.num_rows > 0
    json.dumps(json_rows(table.data), allow_nan=False)


def test_a_title_may_be_as_wide_as_the_table():
    table = typed("Sales, 2024\n\nshop,sold\nnorth,2\nsouth,4\n")
    assert (table.data.column_names, codes(table.warnings)) == (["shop", "sold"], ["title"])
    assert typed("shop,sold\n\nnorth,NA\nsouth,4\n").data.column_names == ["shop", "sold"]


def test_json_rows_are_strict_at_any_depth():
    assert json_rows(raw('[{"a": NaN, "b": [{"c": Infinity}]}]').cells) == [
        {"a": None, "b": [{"c": "inf"}]}
    ]


def test_any_text_is_made_safe_and_comes_back():
    texts = ["".join(text) for n in range(6) for text in itertools.product("'=-a ", repeat=n)]
    marked = list(map(escape_formula, texts))
    unsafe = [text for text in marked if text.lstrip().startswith(("=", "-"))]
    assert {text.strip(" -") for text in unsafe} == {""}
    assert unescape_formulas(pa.chunked_array([marked])).to_pylist() == texts


def test_quoted_labels_and_signed_numbers_are_left_alone():
    texts = ["'-1'", "'+' ", "-1.5", "'tis", "-", "-$5.00", "-1 234,5 €"]
    assert list(map(escape_formula, texts)) == texts
    assert unescape_formulas(pa.chunked_array([[*texts, None]])).to_pylist() == [*texts, None]


def test_formulas_are_escaped():
    texts = ["-1+1", "-A1", "-USD5", "+1-555-1234", "@SUM(A1)", "-5 kg"]
    assert [escape_formula(text) for text in texts] == [f"'{text}" for text in texts]
