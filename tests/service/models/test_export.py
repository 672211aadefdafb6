"""Downloading a model as ONNX."""

from dataclasses import replace

import numpy as np

from tests.api import ROWS, as_csv, error_detail, ok, trained
from tests.model.onnx_runtime import Runtime
from woodlot.model import archive
from woodlot.schema import Target


def test_an_aliased_model_downloads_as_onnx_and_predicts_what_the_service_does(api):
    rows = [row | {"months": row["months"] or -999} for row in ROWS]
    dataset_id = ok(api.post("/datasets?missing=-999", content=as_csv(rows)), 201)["id"]
    goal = {"method": "min_recall", "value": 0.9}
    model_id = trained(api, dataset_id=dataset_id, resampler="smote", threshold=goal)
    ok(api.put("/aliases/exported", json={"model_id": model_id}))
    rows += [{"months": None, "plan": "trial"}, {"months": 3, "plan": None}]

    reply = api.get("/models/exported/download?format=onnx").raise_for_status()

    assert reply.headers["content-disposition"] == f'attachment; filename="{model_id}.onnx"'
    runtime = Runtime(reply.content)
    ours = ok(api.post("/predict", json={"model_id": model_id, "rows": rows}))
    theirs = runtime.run(rows)
    assert theirs["prediction"].tolist() == ours["predictions"]
    np.testing.assert_allclose(theirs["probabilities"], ours["probabilities"], rtol=0, atol=1e-13)
    assert runtime.metadata["threshold"] == ours["threshold"]


def test_what_cannot_be_exported_is_refused_with_the_reason(api, model_id):
    model = archive.from_bytes(api.get(f"/models/{model_id}/download").content)
    target = Target(name="left", task="binary", classes=[0, "many"], positive_index=1)
    mixed = ok(api.post("/models", content=archive.to_bytes(replace(model, target=target))), 201)

    reply = api.get(f"/models/{mixed['id']}/download?format=onnx")

    assert "labels, 0, 'many'" in error_detail(reply, 422, "not_exportable")
    error_detail(api.get(f"/models/{model_id}/download?format=pmml"), 422, "invalid_field")
    error_detail(api.get("/models/nothing/download?format=onnx"), 404, "model_not_found")
