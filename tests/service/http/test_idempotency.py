"""Every POST that changes something takes effect once for each Idempotency-Key."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api import CSV, ENDLESS, NEW_ROWS, all_items, as_csv, error_detail, ok, submit, trained


@pytest.fixture
def key():
    return {"Idempotency-Key": uuid.uuid4().hex}


def send_concurrently(send, status):
    with ThreadPoolExecutor(5) as pool:
        replies = [*pool.map(lambda _: send(), range(5)), send()]
    first, *others = (ok(reply, status) for reply in replies)
    assert others == [first] * 5
    assert len({reply.headers.get("Location") for reply in replies}) == 1
    return first


@pytest.mark.parametrize("path", ["/datasets", "/models"])
def test_an_upload_is_stored_once(api, model_id, key, path):
    content = CSV if path == "/datasets" else api.get(f"/models/{model_id}/download").content
    name = key["Idempotency-Key"]

    def send(content=content, name=name):
        return api.post(path, params={"name": name}, content=content, headers=key)

    created = send_concurrently(send, 201)
    assert [item["name"] for item in all_items(api, path)].count(name) == 1
    error_detail(send(name="another"), 422, "idempotency_key_reused")
    error_detail(send(as_csv(NEW_ROWS)), 422, "idempotency_key_reused")
    assert api.delete(f"{path}/{created['id']}").status_code == 204
    assert "deleted" in error_detail(send(), 422, "idempotency_key_reused")


def test_a_refused_request_does_not_use_up_its_key(api, key):
    error_detail(api.post("/datasets", content=b"", headers=key), 422, "missing_data")
    ok(api.post("/datasets", content=CSV, headers=key), 201)
    error_detail(api.post("/aliases/any/rollback", headers=key), 422, "idempotency_key_reused")


def test_a_rollback_goes_back_one_step(api, dataset_id, key):
    models, path = [trained(api, dataset_id=dataset_id) for _ in range(3)], "/aliases/once"
    for model_id in models:
        ok(api.put(path, json={"model_id": model_id}))
    alias = send_concurrently(lambda: api.post(f"{path}/rollback", headers=key), 200)
    assert (alias["model_id"], len(alias["history"])) == (models[1], 4)
    assert ok(api.post(f"{path}/rollback"))["model_id"] == models[0]
    assert api.delete(path).status_code == 204


def test_a_key_cancels_one_job(api, key):
    first, second = submit(api, ENDLESS), submit(api, ENDLESS)
    assert send_concurrently(lambda: api.post(f"/jobs/{second}/cancel", headers=key), 200)["id"]
    error_detail(api.post(f"/jobs/{first}/cancel", headers=key), 422, "idempotency_key_reused")
    ok(api.post(f"/jobs/{first}/cancel"))


def test_every_post_but_a_prediction_takes_the_key(api):
    paths = ok(api.get("/openapi.json"))["paths"]
    without = {
        path
        for path, operations in paths.items()
        if "post" in operations
        and all(
            parameter["name"] != "Idempotency-Key" for parameter in operations["post"]["parameters"]
        )
    }
    assert {path.rpartition("/")[2] for path in without} == {"predict", "invocations", "infer"}
