"""Setting, using, rolling back and deleting aliases."""

import itertools
import shutil
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests import shared_stores
from tests.api import ROWS, all_items, error_detail, ok
from tests.servers import Server, until


@pytest.fixture
def name():
    return f"churn-{uuid.uuid4().hex[:8]}"


def copy_of(api, model_id):
    archive = api.get(f"/models/{model_id}/download").content
    return ok(api.post("/models", content=archive), 201)["id"]


def point(api, name, model_id):
    return ok(api.put(f"/aliases/{name}", json={"model_id": model_id}))


def served_by(api, name):
    return ok(api.post("/predict", json={"model_id": name, "rows": ROWS[:1]}))["model_id"]


def test_an_alias_works_wherever_a_models_id_does(api, name, model_id, dataset_id):
    alias = point(api, name, model_id)
    assert (alias["name"], alias["model_id"], alias["previous_model_id"]) == (name, model_id, None)
    assert ok(api.get(f"/aliases/{name}")) == alias
    assert alias in all_items(api, "/aliases")
    assert served_by(api, name) == model_id
    for path in ("/models/{}", "/models/{}/trees/0", "/models/{}/download", "/metrics/{}"):
        assert api.get(path.format(name)).content == api.get(path.format(model_id)).content
    for path in ("/evaluations", "/batch-predictions"):
        job = ok(api.post(f"{path}?wait=300", json={"model_id": name, "dataset_id": dataset_id}))
        assert (job["status"], job["model_id"]) == ("succeeded", model_id)
    assert point(api, f"{name}.copy", name)["model_id"] == model_id


def test_rollbacks_undo_one_switch_after_another(api, name, model_id):
    first, second, third = (copy_of(api, model_id) for _ in range(3))
    for item in (first, second, second, third):  # Setting the same model twice is one switch.
        point(api, name, item)
        assert served_by(api, name) == item
    for item in (second, first):
        alias = ok(api.post(f"/aliases/{name}/rollback"))
        assert alias["model_id"] == served_by(api, name) == item
    error_detail(api.post(f"/aliases/{name}/rollback"), 409, "no_previous_model")
    assert [(item["action"], item["model_id"]) for item in reversed(alias["history"])] == [
        ("set", first),
        ("set", second),
        ("set", third),
        ("rollback", second),
        ("rollback", first),
    ]


def test_only_the_current_model_is_protected_from_deletion(api, name, model_id):
    old, new = copy_of(api, model_id), copy_of(api, model_id)
    point(api, name, old)
    for reference in (old, name):
        assert name in error_detail(api.delete(f"/models/{reference}"), 409, "model_in_use")
    point(api, name, new)
    assert api.delete(f"/models/{old}").status_code == 204
    assert old in error_detail(api.post(f"/aliases/{name}/rollback"), 409, "no_previous_model")
    assert served_by(api, name) == new
    assert api.delete(f"/aliases/{name}").status_code == 204
    error_detail(
        api.post("/predict", json={"model_id": name, "rows": ROWS[:1]}), 404, "model_not_found"
    )
    error_detail(api.get(f"/aliases/{name}"), 404, "alias_not_found")
    assert api.delete(f"/models/{new}").status_code == 204


def test_a_switch_with_a_stale_expected_model_changes_nothing(api, name, model_id):
    path, (first, second, third) = f"/aliases/{name}", (copy_of(api, model_id) for _ in range(3))
    switch = {"model_id": second, "expected_model_id": first}
    assert "does not exist" in error_detail(api.put(path, json=switch), 409, "alias_moved")
    point(api, name, first)
    alias = ok(api.put(path, json=switch))
    for stale in ({}, {"model_id": third, "force": True}, {"expected_model_id": third}):
        assert second in error_detail(api.put(path, json=switch | stale), 409, "alias_moved")
    assert ok(api.get(path)) == alias

    point(api, name, third)
    rollback = {"expected_model_id": third}
    assert ok(api.post(f"{path}/rollback", json=rollback))["model_id"] == second
    error_detail(api.post(f"{path}/rollback", json=rollback), 409, "alias_moved")
    assert served_by(api, name) == second


def test_of_simultaneous_switches_from_one_model_only_one_succeeds(api, name, model_id):
    point(api, name, model_id)
    candidates = [copy_of(api, model_id) for _ in range(6)]

    def switch(candidate):
        request = {"model_id": candidate, "expected_model_id": model_id}
        return api.put(f"/aliases/{name}", json=request).status_code

    with ThreadPoolExecutor(len(candidates)) as pool:
        statuses = list(pool.map(switch, candidates))
    assert sorted(statuses) == [200] + [409] * 5
    assert served_by(api, name) == candidates[statuses.index(200)]


def test_notes_are_kept_in_the_history(api, name, model_id):
    path = f"/aliases/{name}"
    point(api, name, model_id)
    ok(api.put(path, json={"model_id": copy_of(api, model_id), "note": "Données de mars"}))
    for bad in ("x" * 1001, "a\0b", 7):
        error_detail(api.post(f"{path}/rollback", json={"note": bad}), 422, "invalid_field")
    error_detail(api.post(f"{path}/rollback", json={"expected": model_id}), 422, "unknown_field")
    ok(api.post(f"{path}/rollback", files={"note": (None, "Too many alerts")}))
    notes = [switch["note"] for switch in ok(api.get(path))["history"]]
    assert notes == ["Too many alerts", "Données de mars", None]


@pytest.mark.skipif(shared_stores.IN_USE, reason="the released data directory holds SQLite")
def test_an_alias_from_the_first_release_moves_by_the_same_rules(tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "released/0.1.0/data", tmp_path / "data")
    with Server(tmp_path / "data", workers=0) as server:
        api = server.client
        current = ok(api.get("/models/churn"))
        other = next(item for item in all_items(api, "/models") if item["task"] == "regression")
        reply = api.put("/aliases/churn", json={"model_id": other["id"]})
        error_detail(reply, 409, "incompatible_model")
        for item in (copy_of(api, current["id"]), current["id"]):
            alias = point(api, "churn", item)
            assert (alias["warnings"], alias["history"][-1]["note"]) == ([], None)
        assert "churn" in api.get("/ui/models").raise_for_status().text


@pytest.mark.parametrize("bad", ["0123456789abcdef" * 2, "a b", "-a", "é", "a" * 101, "a%0A"])
def test_a_name_that_could_mislead_is_refused(api, model_id, bad):
    error_detail(api.put(f"/aliases/{bad}", json={"model_id": model_id}), 422, "invalid_alias")


def test_an_unknown_model_makes_no_alias(api, name):
    error_detail(api.put(f"/aliases/{name}", json={"model_id": "none"}), 404, "model_not_found")
    error_detail(api.post(f"/aliases/{name}/rollback"), 404, "alias_not_found")


def test_switches_under_load_drop_no_request_and_reach_another_process(server, api, name, model_id):
    point(api, name, current := copy_of(api, model_id))
    done = threading.Event()

    def predict_until_done(client):
        model_ids = iter(lambda: done.is_set() or served_by(client, name), True)
        return [item for item, _ in itertools.groupby(model_ids)]

    with Server(server.data_dir, workers=0) as other, ThreadPoolExecutor(4) as pool:
        order, callers = (
            [current],
            [pool.submit(predict_until_done, item) for item in [api, other.client] * 2],
        )
        try:
            for _ in range(4):
                until(lambda: served_by(other.client, name) == order[-1], "the switch")
                order.append(point(api, name, copy_of(api, model_id))["model_id"])
                assert api.delete(f"/models/{order[-2]}").status_code == 204
            until(lambda: served_by(other.client, name) == order[-1], "the switch")
        finally:
            done.set()
        for caller in callers:
            assert caller.result() == sorted(caller.result(), key=order.index)
