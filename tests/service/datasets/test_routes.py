"""Uploading, listing, downloading and deleting datasets."""

import gzip
import json

import pytest

from tests.api import CSV, ROWS, all_items, as_csv, error_detail, ok, trained

FORMS = {
    "raw": {"content": CSV},
    "raw, as curl labels it": {
        "content": CSV,
        "headers": {"content-type": "application/x-www-form-urlencoded"},
    },
    "gzipped": {"content": gzip.compress(CSV)},
    "json": {"content": json.dumps(ROWS)},
    "multipart": {"files": {"file": ("customers.csv", CSV)}},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_upload_gives_the_same_rows(api, form):
    reply = api.post("/datasets", **FORMS[form])
    dataset = ok(reply, 201)
    assert dataset == ok(api.get(reply.headers["location"]))
    assert dataset["rows"] == len(ROWS)
    months = dataset["columns"][1]
    assert (months["name"], months["type"], months["missing"]) == ("months", "number", 12)
    assert all_items(api, f"/datasets/{dataset['id']}/rows", limit=110) == ROWS


def test_options_come_from_the_query_and_the_form(api):
    reply = api.post(
        "/datasets",
        params={"name": "größe <b>", "missing": "-999,-1"},
        files={"file": ("t.csv", b"zip,size\n10115,-999\n20095,4\n")},
        data={"types": '{"zip": "category"}'},
    )
    dataset = ok(reply, 201)
    assert dataset["name"] == "größe <b>"
    rows = all_items(api, f"/datasets/{dataset['id']}/rows")
    assert rows == [{"zip": "10115", "size": None}, {"zip": "20095", "size": 4}]


def test_a_large_upload_keeps_its_source_and_pages_from_any_row(api, server):
    source = as_csv([{"n": n} for n in range(300_000)])
    dataset = ok(api.post("/datasets", content=source), 201)
    assert server.storage.open(f"datasets/{dataset['id']}", "source").read() == source
    assert not list(server.data_dir.glob("uploads/*/*"))
    path = f"/datasets/{dataset['id']}/rows"
    page = ok(api.get(path, params={"cursor": "262143", "limit": 2}))
    assert page == {"items": [{"n": 262143}, {"n": 262144}], "next_cursor": "262145"}
    assert ok(api.get(path, params={"cursor": "300000"})) == {"items": [], "next_cursor": None}


def test_lists_are_newest_first_and_new_items_do_not_shift_pages(api):
    ids = [ok(api.post("/datasets", content=CSV), 201)["id"] for _ in range(3)]
    first = ok(api.get("/datasets", params={"limit": 2}))
    ok(api.post("/datasets", content=CSV), 201)
    second = ok(api.get("/datasets", params={"limit": 1, "cursor": first["next_cursor"]}))
    assert [item["id"] for item in first["items"] + second["items"]] == ids[::-1]


def test_bodies_past_a_limit_are_refused(api):
    large = b"a,b\n" + b"1,2\n" * (1 << 20)
    for form in ({"content": large}, {"content": iter([large])}, {"files": {"file": large}}):
        assert "WOODLOT_MAX_UPLOAD_MB" in error_detail(
            api.post("/datasets", **form), 413, "too_large"
        )
    error_detail(api.post("/datasets", content=gzip.compress(large * 2)), 413, "too_large")
    reply = api.post("/train", json={"target": "left", "rows": ROWS * 50})
    assert "WOODLOT_MAX_JSON_MB" in error_detail(reply, 413, "too_large")


def test_a_deleted_dataset_leaves_no_files_and_its_models_stay(api, server):
    dataset_id = ok(api.post("/datasets", content=CSV), 201)["id"]
    model_id = trained(api, dataset_id=dataset_id)
    assert api.delete(f"/datasets/{dataset_id}").status_code == 204
    error_detail(api.get(f"/datasets/{dataset_id}"), 404, "dataset_not_found")
    assert dataset_id not in server.storage.names_in("datasets")
    ok(api.post("/predict", json={"model_id": model_id, "rows": ROWS[:1]}))


@pytest.mark.parametrize(
    "rows",
    [
        [{"a;b;c": "x;y;z", "d": "p|q"}] * 5,
        [{"tags": "x;y;z"}] * 5,
        [{"n": n} for n in (1e15, None, 1.234, None)],
    ],
)
def test_a_download_is_read_back_with_the_same_columns(api, rows):
    first = ok(api.post("/datasets", json=rows), 201)["id"]
    second = ok(api.post("/datasets", content=api.get(f"/datasets/{first}/download").content), 201)
    assert all_items(api, f"/datasets/{second['id']}/rows") == rows


def test_a_key_beside_a_json_files_rows_is_not_dropped_silently(api):
    document = {"types": {"code": "category"}, "rows": [{"code": 1}, {"code": 2}]}

    (warning,) = ok(api.post("/datasets", json=document), 201)["warnings"]

    assert warning["code"] == "parameter_unused"
    assert "'types'" in warning["message"]
