"""A download has the format and CSV dialect of the uploaded file."""

import csv
import io
import json

import pandas as pd
import pytest

from tests.api import POLICIES, as_csv, ok
from tests.service.web.browsing import choose_file, download, download_scored, pick, press, upload


@pytest.mark.parametrize("delimiter", [";", "\t", "|"], ids=["semicolon", "tab", "bar"])
def test_an_uploaded_table_keeps_its_delimiter_and_its_cells(page, delimiter):
    rows = [
        ["day", "price", "rate", "paid"],
        ["31.01.2024", "1.234,50 €", "5%", "yes"],
        ["01.02.2024", "7,00 €", "12,5%", "no"],
    ]
    upload(page, "".join(delimiter.join(row) + "\n" for row in rows).encode())

    text = download(page, "Download").decode("utf-8-sig")
    assert list(csv.reader(io.StringIO(text), delimiter=delimiter)) == rows


def test_a_table_from_json_is_written_as_a_spreadsheet_reads_it(api):
    rows = [{"at": "2024-01-31T12:30:00", "size": 1.5}, {"at": None, "size": 3}]
    table = ok(api.post("/datasets", content=json.dumps(rows)), 201)["id"]

    for query, expected in (
        ("", "at,size\r\n2024-01-31 12:30:00,1.5\r\n,3\r\n"),
        ("?semicolons=true", 'at;size\r\n2024-01-31 12:30:00;"1,5"\r\n;3\r\n'),
    ):
        reply = api.get(f"/ui/datasets/{table}/spreadsheet{query}")
        assert reply.content == expected.encode("utf-8-sig")


def test_a_workbook_comes_back_as_a_workbook(page):
    frame, file = pd.DataFrame({"size": [1.5, 2.5], "kind": ["a", "b"]}), io.BytesIO()
    frame.to_excel(file, index=False)
    upload(page, file.getvalue(), "sizes.xlsx")

    workbook = pd.read_excel(io.BytesIO(download(page, "Download")), engine="openpyxl")
    pd.testing.assert_frame_equal(workbook, frame)


@pytest.mark.parametrize(
    ("delimiter", "decimal"),
    [(";", ","), (";", "."), ("\t", ",")],
    ids=["semicolon-comma", "semicolon-point", "tab-comma"],
)
def test_a_scored_file_has_the_delimiter_and_decimal_mark_of_its_source(
    page, api, models, delimiter, decimal
):
    page.goto(f"/ui/models/{models['spend']}/score")
    text = f"note;months;plan\n=1+1;2{decimal}5;pro\nCafé;30;basic\n"
    choose_file(page, text.replace(";", delimiter).encode())

    scored = download_scored(page, delimiter=delimiter)
    rows = [{"months": 2.5, "plan": "pro"}, {"months": 30, "plan": "basic"}]
    reply = ok(api.post("/predict", json={"model_id": models["spend"], "rows": rows}))
    assert [row["note"] for row in scored] == ["'=1+1", "Café"]
    assert [row["prediction"] for row in scored] == [
        str(value).replace(".", decimal) for value in reply["predictions"]
    ]
    press(page, "Tables", "link")
    page.locator("tbody a").first.click()
    assert download_scored(page, "Download", delimiter=delimiter) == scored


def test_a_scored_file_can_have_bounds_and_reasons(page, api, claims_model):
    page.goto(f"/ui/models/{claims_model}/score")
    pick(page, "Range", "Holds 80% of actual values")
    page.get_by_label("Reasons").fill("1")
    choose_file(page, as_csv(POLICIES[:9]))

    scored = download_scored(page)

    request = {"model_id": claims_model, "rows": POLICIES[:9], "interval": 0.8, "reasons": 1}
    reply = ok(api.post("/predict", json=request))
    assert [float(row["upper"]) for row in scored] == pytest.approx(reply["upper"])
    columns = [reasons[0]["column"] if reasons else "" for reasons in reply["reasons"]]
    assert [row["reason_1_column"] for row in scored] == columns
