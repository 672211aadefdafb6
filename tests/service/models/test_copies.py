"""A model can be renamed, and copied at another threshold."""

import pytest

import woodlot
from tests.api import NEW_ROWS, all_items, error_detail, ok, trained
from tests.evaluation.oracle import assert_report_matches_scikit_learn

RECALL = {"method": "min_recall", "value": 0.95}


def copy(api, model_id, headers=None, **fields):
    return api.post(f"/models/{model_id}/copies", json=fields, headers=headers)


def predict(api, model_id):
    return ok(api.post("/predict", json={"model_id": model_id, "rows": NEW_ROWS}))


def test_a_copy_has_the_same_scores_and_outlives_its_original(api, dataset_id, tmp_path):
    original = trained(api, dataset_id=dataset_id, name="Churn", notes="For Ann")
    before, what_if = predict(api, original), ok(api.get(f"/metrics/{original}?threshold=0.125"))
    reply = copy(api, original, threshold=0.125)
    model = ok(reply, 201)
    assert reply.headers["location"] == f"/models/{model['id']}"
    expected = {"name": "Churn at 0.125", "notes": "For Ann", "threshold": 0.125}
    assert model == model | expected | {"copy_of": original, "dataset_id": dataset_id}
    assert predict(api, original) == before
    assert api.delete(f"/models/{original}").status_code == 204

    after = predict(api, model["id"])
    assert after["scores"] == before["scores"]
    assert after["predictions"] == ["Yes" if s >= 0.125 else "No" for s in before["scores"]]
    assert after["predictions"] != before["predictions"]
    report = ok(api.get(f"/metrics/{model['id']}"))
    assert (report["metrics"], report["served_threshold"]) == (what_if["metrics"], 0.125)
    assert_report_matches_scikit_learn(report, all_items(api, f"/metrics/{model['id']}/scores"))
    (tmp_path / "copy").write_bytes(api.get(f"/models/{model['id']}/download").content)
    assert woodlot.load(tmp_path / "copy").threshold == 0.125
    for page in ("/ui/models/{}", "/metrics/{}/report"):
        assert "Churn at 0.125" in api.get(page.format(model["id"])).text


def test_a_goal_gives_what_training_for_it_gives(api, dataset_id, model_id):
    for_goal = trained(api, dataset_id=dataset_id, threshold=RECALL)
    first = ok(copy(api, model_id, threshold=0.9), 201)["id"]
    model = ok(copy(api, first, threshold=RECALL), 201)
    report, expected = (ok(api.get(f"/metrics/{id}")) for id in (model["id"], for_goal))
    assert report | {"id": for_goal} == expected
    assert report["metrics"]["recall"] >= 0.95
    assert model["request"] == ok(api.get(f"/models/{for_goal}"))["request"]


def test_the_training_form_opens_with_a_copys_own_threshold(api, dataset_id, model_id):
    made = ok(copy(api, model_id, threshold=0.4375, name="Other"), 201)
    form = api.get(f"/ui/datasets/{dataset_id}", params={"like": made["id"]})
    assert form.status_code == 200
    assert "0.4375" in form.text


def test_an_unmet_goal_warns_only_on_its_own_copy(api, dataset_id):
    model_id = trained(api, dataset_id=dataset_id, features=["plan"])
    strict = ok(copy(api, model_id, threshold={"method": "min_precision", "value": 1}), 201)
    relaxed = ok(copy(api, strict["id"], threshold=0.5), 201)
    codes = [{each["code"] for each in model["warnings"]} for model in (strict, relaxed)]
    assert codes[0] - codes[1] == {"threshold_not_met"}


def test_an_imported_model_takes_a_number_but_no_goal(api, model_id):
    archive = api.get(f"/models/{model_id}/download").content
    imported = ok(api.post("/models", content=archive), 201)["id"]
    error_detail(copy(api, imported, threshold=RECALL), 422, "no_held_out_scores")
    model = ok(copy(api, imported, threshold=0), 201)
    assert set(predict(api, model["id"])["predictions"]) == {"Yes"}
    error_detail(api.get(f"/metrics/{model['id']}"), 404, "report_not_found")


def test_a_repeated_request_makes_one_copy(api, model_id):
    key = {"Idempotency-Key": "one copy"}
    first, second = (ok(copy(api, model_id, key, threshold=0.2), 201) for _ in range(2))
    assert first == second


@pytest.mark.parametrize("threshold", [1.5, -0.1, True, "high", None, {"method": "luck"}])
def test_an_invalid_threshold_is_refused(api, model_id, threshold):
    assert "threshold" in ok(copy(api, model_id, threshold=threshold), 422)["detail"]


def test_only_a_binary_model_is_copied(api, claims_model):
    error_detail(copy(api, claims_model, threshold=0.5), 422, "threshold_not_applicable")
    error_detail(copy(api, "nothing", threshold=0.5), 404, "model_not_found")


def test_only_the_name_and_the_notes_can_be_changed(api, model_id):
    model = ok(copy(api, model_id, threshold=0.3, name="Old", notes="Kept"), 201)
    path = f"/models/{model['id']}"
    assert ok(api.patch(path, json={"name": "<b>New"})) == model | {"name": "<b>New"}
    assert ok(api.patch(path, json={"notes": None})) == model | {"name": "<b>New", "notes": None}
    refused = api.patch(path, json={"name": "Newer", "threshold": 0.5})
    assert "threshold" in error_detail(refused, 422, "unknown_field")
    assert ok(api.get(path)) == model | {"name": "<b>New", "notes": None}
    error_detail(api.patch("/models/nothing", json={}), 404, "model_not_found")
