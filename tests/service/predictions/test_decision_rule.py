"""Replies say when a label need not be the class with the highest probability."""

import numpy as np
import pytest

from tests.api import COSTLY, ROWS, WANT_CSV, ok, run_job, trained
from tests.archives import with_manifest

TENSORS = [
    {"name": "months", "datatype": "FP64", "shape": [1], "data": [30]},
    {"name": "plan", "datatype": "BYTES", "shape": [1], "data": ["pro"]},
]


@pytest.mark.parametrize(
    ("fields", "rule"), [({"target": "mood"}, "highest_probability"), (COSTLY, "class_costs")]
)
def test_every_form_of_reply_names_class_costs(api, dataset_id, fields, rule):
    model_id, has_costs = trained(api, dataset_id=dataset_id, **fields), rule == "class_costs"
    request = {"model_id": model_id, "rows": ROWS}
    reply = ok(api.post("/predict", json=request))
    likeliest = np.take(reply["classes"], np.argmax(reply["probabilities"], axis=1)).tolist()
    assert (reply["decision_rule"], reply["predictions"] != likeliest) == (rule, has_costs)
    assert ok(api.post("/predict", json=request | {"rows": ROWS[:1]}))["decision_rule"] == rule

    inferred = api.post(f"/v2/models/{model_id}/infer", json={"inputs": TENSORS})
    assert ok(inferred)["parameters"]["decision_rule"] == rule
    for other in (
        inferred,
        api.post("/predict", json=request, headers=WANT_CSV),
        api.post(f"/models/{model_id}/invocations", json={"dataframe_records": ROWS}),
    ):
        assert other.headers.get("woodlot-warnings") == ("class_costs" if has_costs else None)
    job = run_job(api, "/batch-predictions", model_id=model_id, dataset_id=dataset_id)
    assert ("class_costs" in [warning["code"] for warning in job["warnings"]]) == has_costs


def test_a_binary_reply_has_its_threshold_instead(api, model_id):
    reply = ok(api.post("/predict", json={"model_id": model_id, "rows": ROWS[:1]}))
    assert ("threshold" in reply, "decision_rule" in reply) == (True, False)


def test_a_binary_model_without_a_threshold_names_its_rule(api):
    costs = {"target": "left", "params": {"max_depth": 3, "class_weight": {"Yes": 20}}}
    archive = api.get(f"/models/{trained(api, **COSTLY | costs)}/download").content
    archive = with_manifest(archive, lambda manifest: manifest.update(threshold=None))
    request = {"model_id": ok(api.post("/models", content=archive), 201)["id"], "rows": ROWS[:1]}
    assert ok(api.post("/predict", json=request))["decision_rule"] == "class_costs"
    assert "decision_rule" not in ok(api.post("/predict", json=request | {"threshold": 0.5}))
