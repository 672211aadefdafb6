"""Files whose rows or header could be misread give the right table, or a refusal."""

import pytest

from tests.io.formats import as_ods, as_xls, as_xlsb, as_zip, saved, workbook_of
from tests.schema.tables import as_csv, codes, raw, typed
from woodlot.base.errors import InputError
from woodlot.io import read_file
from woodlot.schema import Reading, ReadOptions, json_rows

NAMES = ["shop", "size", "price", "stock"]
BODY = [[f"shop {n % 3}", 10 + n * 7 % 11, 1.5 + n * 5 % 9, n % 4 or None] for n in range(1, 13)]
GRID, ROWS = [NAMES, *BODY], [dict(zip(NAMES, row, strict=True)) for row in BODY]
CLEAN = as_csv(GRID)
QUESTIONS = ["Where do you shop?", "How large is it?", "What did you pay?", "How many are left?"]


def spaced(rows, delimiter):
    cells = ([f'"{x}"' if isinstance(x, str) else str(x or "NA") for x in row] for row in rows)
    return "".join(delimiter.join(row) + "\n" for row in cells)


SPELLINGS = {
    "single spaces": (spaced(GRID, " "), []),
    "aligned by spaces and tabs": ("  " + spaced(GRID, "  \t ").replace("\n", " \n "), []),
    "last cells left off": (CLEAN.replace(",\n", "\n"), ["short_rows"]),
    "padded with commas": (as_csv(GRID, delimiter=";").replace("\n", ";,,\n"), []),
    "questions": (as_csv([NAMES, QUESTIONS, *BODY]), ["second_header"]),
    "questions and their ids": (
        as_csv([NAMES, QUESTIONS, [f'{{"id": "q{n}"}}' for n in range(4)], *BODY]),
        ["second_header"],
    ),
    "notes in several cells": (
        saved(workbook_of(Data=[["Region", "North", "Year", 2024], ["By", "Ann", "Bo"], *GRID])),
        ["title"],
    ),
    "notes as wide as the table": (
        saved(workbook_of(Data=[["All prices are gross", "Draft", "Sales", "Internal"], *GRID])),
        ["title"],
    ),
    "xls": (as_xls(GRID), []),
    "xlsb": (as_xlsb(GRID), []),
    "ods": (as_ods(GRID), []),
    "zip": (as_zip({"a/t.csv": CLEAN, "__MACOSX/._t.csv": "x", "README.txt": "Prices"}), []),
    "zipped workbook": (as_zip({"t.xlsx": saved(workbook_of(Data=GRID))}), []),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_layout_gives_the_same_table(spelling):
    content, expected_warnings = SPELLINGS[spelling]
    table = typed(content)
    assert (json_rows(table.data), codes(table.warnings)) == (ROWS, expected_warnings)


@pytest.mark.parametrize(
    "content",
    [as_csv(BODY), spaced(BODY, " "), saved(workbook_of(A=BODY))],
    ids=["csv", "spaces", "xlsx"],
)
def test_a_file_without_a_header_keeps_its_first_row(content):
    table = typed(content)
    assert [list(row.values()) for row in json_rows(table.data)] == BODY
    assert codes(table.warnings) == ["no_header"]


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_rs_row_names_come_before_the_columns(delimiter):
    table = typed(spaced([NAMES, *([str(n), *row] for n, row in enumerate(BODY, 1))], delimiter))
    assert json_rows(table.data.select(NAMES)) == ROWS
    assert table.columns[0].type == "text"


@pytest.mark.parametrize(
    ("content", "cells"),
    [
        ('a,b\n"say \\"hi\\", then go",1\n"c:\\\\",2\n', ['say "hi", then go', "c:\\"]),
        ('a,b\n"c:\\",1\n"{""k"": ""\\""x\\""""}",2\n', ["c:\\", '{"k": "\\"x\\""}']),
        ("a;b\n57,33 €;24,28 €\n8,10 €;1,05 €\n", ["57,33 €", "8,10 €"]),
        ('a\tb\n{"k": "say \\"hi\\" now"}\t\\\\srv\n', ['{"k": "say \\"hi\\" now"}']),
        ("a,b c d\n" + "Team 3 FC,3\nTeam 4 FC,5\n" * 3, ["Team 3 FC", "Team 4 FC"] * 3),
        ("a b\n1 392.8\n2 NA\n3 397.3\n", ["1", "2", "3"]),
        ('a b\nyes "no infection"\nno infection\n', ["yes", "no"]),
        ("# made by a script\na b\n" + "1 2\n3 4\n" * 5, ["1", "3"] * 5),
        ("a,b\nS0,<LOD\n" + "S1,1\nS2,2\nS3,3\n", ["S0", "S1", "S2", "S3"]),
        ("a,b\nunknown,refused\n1,2\n3,4\n5,6\n", ["unknown", "1", "3", "5"]),
        ("a,b\nResponse,Response\n" + "M,y\nF,n\n" * 5, ["M", "F"] * 5),
        ("a,36,38,42\ns1,5,0,9\ns2,7,1,0\ns3,0,2,1\n", ["s1", "s2", "s3"]),
        ("Report,Draft\nBy,Ann\n\na,b\nx,1\ny,2\nz,3\n", ["x", "y", "z"]),
        ("Year,2024\nRegion,North\na,b\nx,1\ny,2\nz,3\n", ["x", "y", "z"]),
        ("| a | b |\n|---|--:|\n|1| x |\n|2| y |\n", ["1", "2"]),
        ("a\n12 High Street\n9 Mill Lane\n", ["12 High Street", "9 Mill Lane"]),
        ("a\tb\n1 Feb 2024\t5\n2 Feb 2024\t6\n", ["1 Feb 2024", "2 Feb 2024"]),
    ],
)
def test_cells_stay_whole(content, cells):
    assert raw(content).cells["a"].to_pylist() == cells


def test_rows_do_not_vanish_between_two_stray_quotes():
    rows = [[f"screen {n}", n, 100 + n] for n in range(40)]
    rows[5][0], rows[20][0] = '"Vista screen', 'screen 24"'
    content = "".join("\t".join(map(str, row)) + "\n" for row in [["name", "n", "price"], *rows])
    with pytest.raises(InputError, match=r"line 7 opens a quote.*`quotes` to false"):
        raw(content)
    assert [list(row.values()) for row in json_rows(typed(content, quotes=False).data)] == rows
    assert raw(content, quotes=True).cells.num_rows == 25


def test_prose_of_several_lines_is_one_cell():
    assert raw('label,text\nspam,"Dear Sir\nthanks, Bob"\nham,hello\n').cells.num_rows == 2


@pytest.mark.parametrize(
    "content",
    [
        "a,b,c\n1,x,5\n2,6\n3,7\n4,y,8\n",
        "a,b,c\n1,2\n3,4\n",
        "id,price\n1,4,15\n2,5,25\n3,6,10\n",
        "a,b\nSmith, Ann,3\nJones, Bo,4\n",
    ],
)
def test_rows_whose_cells_may_have_shifted_are_refused(content):
    with pytest.raises(InputError) as refusal:
        raw(content)
    assert refusal.value.code == "ragged_row"


def test_categories_without_a_header_keep_their_rows():
    assert raw("yes,a\nyes,a\nno,b\nyes,a\nno,a\n").cells.num_rows == 5


def test_a_stored_reading_overrides_detection():
    content, earlier = b"Product Name\niPhone 12\nPixel 7\n", Reading(format="csv", header_row=1)
    assert codes(raw(content).warnings) == ["guessed_delimiter"]
    assert read_file(content, earlier.as_options(ReadOptions())).cells.column_names == [
        "Product Name"
    ]


def test_a_row_of_words_can_be_kept_as_data():
    content = as_csv([NAMES, QUESTIONS, *BODY])
    assert raw(content, header_lines=1).cells.num_rows == 13


def test_equal_rows_do_not_add_up_to_a_total():
    assert raw("a,b\n1,1\n1,1\n1,1\n3,3\n").cells.num_rows == 4


def test_every_line_can_be_kept_as_a_row():
    content = "a,b\n,\n1,10\n2,20\n-,-\n4,35\n7,65\n,\n"
    assert raw(content, keep_all_rows=True).cells.num_rows == 7


def test_a_zip_of_several_tables_is_refused():
    with pytest.raises(InputError, match=r"zip archive of 'a\.csv', 'b\.csv'"):
        raw(as_zip({"a.csv": CLEAN, "b.csv": CLEAN}))


def test_a_central_european_file_is_decoded():
    cities = ["Łódź", "Kraków", "Gdańsk", "Poznań"]
    content = as_csv([["miasto", "n"], *([city, 1] for city in cities)]).encode("cp1250")
    assert raw(content).cells["miasto"].to_pylist() == cities
