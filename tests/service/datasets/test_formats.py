"""Every route that takes a file takes every format, and gives the same answer."""

import gzip

import pytest

from tests.api import CSV, QUICK, ROWS, WANT_CSV, all_items, as_csv, error_detail, ok, read_csv
from tests.io.formats import WRITERS, grid_of, saved, workbook_of
from tests.servers import TIMEOUT_SECONDS


def scores(api, model_id, **request):
    return ok(api.post("/predict", params={"model_id": model_id}, **request))["scores"]


def train_on(api, content, **fields):
    form = {"target": QUICK["target"], "algorithm": "decision_tree", **fields}
    job = ok(api.post(f"/train?wait={TIMEOUT_SECONDS}", files={"file": content}, data=form))
    assert job["status"] == "succeeded", job
    return job["id"]


@pytest.fixture(scope="module")
def expected(api):
    return scores(api, train_on(api, CSV), content=CSV)


@pytest.mark.parametrize("format", WRITERS)
def test_a_format_is_stored_trained_on_and_scored_as_csv_is(api, expected, format):
    plain = WRITERS[format](ROWS)
    model_id = train_on(api, plain)
    assert scores(api, model_id, content=CSV) == expected
    for content in (plain, gzip.compress(plain)):
        for request in ({"content": content}, {"files": {"file": content}}):
            dataset = ok(api.post("/datasets", **request), 201)
            assert dataset["reading"]["format"] == format.split()[0]
            assert all_items(api, f"/datasets/{dataset['id']}/rows", limit=1000) == ROWS
            assert scores(api, model_id, **request) == expected


def test_every_route_takes_a_sheet(api, expected):
    content = saved(workbook_of(Old=[("a", "b"), (1, 2)], New=grid_of(ROWS)))
    model_id = train_on(api, content, sheet="New")
    assert scores(api, model_id, files={"file": content}, data={"sheet": "2"}) == expected
    dataset = ok(api.post("/datasets?sheet=New", content=content), 201)
    pair = {"model_id": model_id, "dataset_id": dataset["id"]}
    assert ok(api.post(f"/evaluations?wait={TIMEOUT_SECONDS}", json=pair))["status"] == "succeeded"


def test_a_prediction_takes_the_options_that_its_warnings_name(api, model_id):
    content, options = "months;plan\n3,500;pro\nx;pro\n", {"decimal": ",", "missing": "x"}
    actual = scores(api, model_id, files={"file": content}, data=options)
    assert actual == scores(api, model_id, content="months,plan\n3.5,pro\n,pro\n")


def test_predictions_name_their_rows_when_some_were_left_out(api, model_id):
    content = "months,plan\n3,basic\n,\n40,pro\n"
    reply = ok(api.post("/predict", params={"model_id": model_id}, content=content))
    assert reply["row_numbers"] == [1, 3]
    assert [warning["code"] for warning in reply["warnings"]] == ["blank_rows"]
    reply = api.post("/predict", params={"model_id": model_id}, content=content, headers=WANT_CSV)
    assert [row["row_number"] for row in read_csv(reply)] == ["1", "3"]


@pytest.mark.parametrize(
    ("setting", "content"),
    [
        ("WOODLOT_MAX_UNPACKED_MB", gzip.compress(b"a\n" * 2**22)),
        ("WOODLOT_MAX_COLUMNS", b"a," * 30_000),
        ("WOODLOT_MAX_CELL_BYTES", b"a\n" + b"x" * 1_000_001),
        ("WOODLOT_MAX_JSON_DEPTH", b"[" * 100_000),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_over_a_limit_is_refused_with_the_settings_name(api, model_id, setting, content):
    for path, fields in (("/datasets", {}), ("/train", {"target": "a"})):
        reply = api.post(path, files={"file": content}, data=fields)
        assert setting in error_detail(reply, 413, "too_large")
    reply = api.post("/predict", params={"model_id": model_id}, content=content)
    assert setting in error_detail(reply, 413, "too_large")


def test_no_export_holds_a_formula(api):
    rows = [
        {"=1+1": "@cmd" if row["plan"] == "pro" else "-x", "+y": f"={row['left']}()"}
        for row in ROWS
    ]
    model_id = train_on(api, as_csv(rows), target="+y")
    dataset_id = ok(api.get(f"/jobs/{model_id}"))["dataset_id"]
    request = {"model_id": model_id, "rows": rows[:9], "keep": ["=1+1", "+y"], "explain": True}
    for reply in (
        api.get(f"/datasets/{dataset_id}/download"),
        api.get(f"/metrics/{model_id}/scores", headers=WANT_CSV),
        api.post("/predict", json=request, headers=WANT_CSV),
    ):
        texts = {text for row in read_csv(reply) for pair in row.items() for text in pair}
        assert "'=No()" in texts
        for text in texts:
            assert not text.startswith(("=", "+", "@", "-x"))
