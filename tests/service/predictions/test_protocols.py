"""The Open Inference Protocol, through Triton's own client, and MLflow's scoring bodies."""

import json
import struct

import numpy as np
import pandas as pd
import pytest
from tritonclient import http as triton
from tritonclient.utils import InferenceServerException, triton_to_np_dtype

from tests.api import ROWS, as_csv, ok, trained
from tests.archives import members_of, zipped

SOME_ROWS = [{"months": row["months"], "plan": row["plan"]} for row in ROWS[:6]]
FRAME = pd.DataFrame(SOME_ROWS)


def predicted(api, model_id, **fields):
    return ok(api.post("/predict", json={"model_id": model_id, "rows": SOME_ROWS} | fields))


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.url.removeprefix("http://")) as opened:
        yield opened


def tensors(metadata, frame, *, binary):
    for column in metadata["inputs"]:
        values = frame[column["name"]].to_numpy(triton_to_np_dtype(column["datatype"]))
        tensor = triton.InferInput(column["name"], [len(frame)], column["datatype"])
        yield tensor.set_data_from_numpy(values, binary_data=binary)


def test_the_server_and_its_models_are_described(client, model_id):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    assert client.is_model_ready(model_id)
    assert not client.is_model_ready("absent")
    assert not client.is_model_ready(model_id, "1")
    assert client.get_model_metadata(model_id, model_id) == {
        "name": model_id,
        "versions": [model_id],
        "platform": "woodlot",
        "inputs": [
            {"name": "months", "datatype": "FP64", "shape": [-1]},
            {"name": "plan", "datatype": "BYTES", "shape": [-1]},
        ],
        "outputs": [
            {"name": "prediction", "datatype": "BYTES", "shape": [-1]},
            {"name": "probabilities", "datatype": "FP64", "shape": [-1, 2]},
            {"name": "score", "datatype": "FP64", "shape": [-1]},
        ],
    }


@pytest.mark.parametrize("target", ["left", "mood", "spend"])
def test_inference_gives_what_predict_does(api, client, dataset_id, target):
    model_id = trained(api, dataset_id=dataset_id, target=target)
    ok(api.put("/aliases/inferred", json={"model_id": model_id, "force": True}))
    metadata, expected = client.get_model_metadata("inferred"), predicted(api, model_id)
    for binary in (True, False):
        # The client cannot write NaN in JSON, so skip the first row, which has a missing value.
        rows = slice(0 if binary else 1, None)
        inputs = list(tensors(metadata, FRAME[rows], binary=binary))
        outputs = [triton.InferRequestedOutput(o["name"], binary) for o in metadata["outputs"]]
        result = client.infer("inferred", inputs, outputs=outputs, request_id="r1")
        reply = result.get_response()
        assert (reply["id"], reply["model_version"]) == ("r1", model_id)
        labels = [x.decode() if type(x) is bytes else x for x in result.as_numpy("prediction")]
        assert labels == expected["predictions"][rows]
        if target != "spend":
            assert result.as_numpy("probabilities").tolist() == expected["probabilities"][rows]
            assert json.loads(reply["parameters"]["classes"]) == expected["classes"]


@pytest.mark.parametrize(("labels", "datatype"), [((False, True), "BOOL"), ((3, 7), "INT64")])
def test_labels_keep_their_type(api, client, labels, datatype):
    model_id = trained(api, rows=[row | {"left": labels[row["left"] == "Yes"]} for row in ROWS])
    inputs = list(tensors(client.get_model_metadata(model_id), FRAME, binary=True))
    result = client.infer(model_id, inputs, parameters={"threshold": 0.1})
    assert result.get_output("prediction")["datatype"] == datatype
    expected = predicted(api, model_id, threshold=0.1)["predictions"]
    assert result.as_numpy("prediction").tolist() == expected


@pytest.mark.parametrize(("label", "text"), [(0, "0"), (True, "true")])
@pytest.mark.parametrize("binary", [True, False])
def test_labels_of_mixed_types_are_sent_as_text(api, client, model_id, label, text, binary):
    """Training gives labels one type, but an imported archive need not."""
    members = members_of(api.get(f"/models/{model_id}/download").content)
    manifest = members["manifest.json"].replace(b'"No"', json.dumps(label).encode())
    model = ok(api.post("/models", content=zipped(members | {"manifest.json": manifest})), 201)
    assert model["classes"] == [label, "Yes"]
    inputs = list(tensors(client.get_model_metadata(model["id"]), FRAME[:1], binary=True))
    outputs = [triton.InferRequestedOutput("prediction", binary)]
    result = client.infer(model["id"], inputs, outputs=outputs, parameters={"threshold": 1})
    assert result.as_numpy("prediction").tolist() == [text.encode() if binary else text]


def test_the_server_is_also_described_with_a_closing_slash(api):
    assert ok(api.get("/v2/")) == ok(api.get("/v2"))


def test_the_client_raises_our_message(client, model_id):
    months, _ = tensors(client.get_model_metadata(model_id), FRAME, binary=True)
    with pytest.raises(InferenceServerException, match="has no column 'plan'"):
        client.infer(model_id, [months])


MONTHS = {"name": "months", "datatype": "INT32", "shape": [2, 1], "data": [[3], [None]]}
PLAN = {"name": "plan", "datatype": "BYTES", "shape": [2], "data": ["pro", ""]}


def test_nested_data_and_missing_values_are_read(api, model_id):
    reply = ok(api.post(f"/v2/models/{model_id}/infer", json={"inputs": [MONTHS, PLAN]}))
    rows = [{"months": 3, "plan": "pro"}, {"months": None, "plan": None}]
    assert reply["outputs"][2]["data"] == predicted(api, model_id, rows=rows)["scores"]
    assert "id" not in reply


def in_binary(tensor, size):
    return tensor | {"data": None, "parameters": {"binary_data_size": size}}


@pytest.mark.parametrize(
    ("inputs", "binary", "named"),
    [
        ([MONTHS | {"shape": [1, 2]}, PLAN], b"", "one tensor for each"),
        ([MONTHS | {"shape": [3]}, PLAN], b"", "but 2 values"),
        ([MONTHS | {"shape": [1], "data": [1]}, PLAN], b"", "give each one a row"),
        ([MONTHS | {"datatype": "FLOAT"}, PLAN], b"", "inputs[0].datatype"),
        ([MONTHS, MONTHS], b"", "two columns"),
        ([MONTHS | {"data": None}, PLAN], b"", "needs either"),
        ([in_binary(MONTHS, 8), PLAN], b"1234", "declare 8 bytes"),
        ([in_binary(MONTHS, 4), PLAN], b"1234", "not 2 values"),
        ([MONTHS, in_binary(PLAN, 9)], struct.pack("<II", 0, 2) + b"x", "UTF-8"),
        ([MONTHS, in_binary(PLAN, 9)], struct.pack("<II", 0, 1) + b"\xff", "UTF-8"),
    ],
)
def test_an_invalid_tensor_gets_the_protocols_error(api, model_id, inputs, binary, named):
    text = json.dumps({"inputs": inputs}).encode()
    headers = {"Inference-Header-Content-Length": str(len(text))}
    reply = ok(
        api.post(f"/v2/models/{model_id}/infer", content=text + binary, headers=headers), 400
    )
    assert list(reply) == ["error"]
    assert named in reply["error"]


@pytest.mark.parametrize(
    "body",
    [
        {"dataframe_split": FRAME.to_dict("split")},
        {"dataframe_records": FRAME.to_dict("records")},
        {"instances": SOME_ROWS},
        {"inputs": FRAME.to_dict("list")},
        {"inputs": SOME_ROWS, "params": None},
    ],
)
def test_every_mlflow_body_gives_what_predict_does(api, model_id, body):
    path, expected = f"/models/{model_id}/invocations", predicted(api, model_id)
    assert ok(api.post(path, content=json.dumps(body))) == {"predictions": expected["predictions"]}
    body = body | {"params": {"predict_method": "predict_proba"}}
    assert ok(api.post(path, content=json.dumps(body)))["predictions"] == expected["probabilities"]


def test_mlflows_csv_and_a_single_row_are_read(api, model_id):
    path, expected = f"/models/{model_id}/invocations", predicted(api, model_id)["predictions"]
    assert ok(api.post(path, content=FRAME.to_csv(index=False)))["predictions"] == expected
    reply = api.post(path, json={"inputs": {"months": 3, "plan": "new"}})
    assert len(ok(reply)["predictions"]) == 1
    assert reply.headers["woodlot-warnings"] == "unseen_category"


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"rows": SOME_ROWS}, "exactly one of"),
        ({"inputs": SOME_ROWS, "instances": SOME_ROWS}, "exactly one of"),
        ({"inputs": np.ones((2, 2)).tolist()}, "name the columns"),
        ({"dataframe_split": {"columns": ["months", "plan"], "data": [[1]]}}, "row 1 has 1 values"),
        ({"dataframe_split": {"data": [[1, "pro"]]}}, "dataframe_split.columns"),
        ({"inputs": SOME_ROWS, "params": {"treshold": 0.5}}, "threshold"),
    ],
)
def test_an_invalid_mlflow_body_gets_mlflows_error(api, model_id, body, named):
    reply = ok(api.post(f"/models/{model_id}/invocations", json=body), 400)
    assert reply["error_code"] == "BAD_REQUEST"
    assert named in reply["message"]


def test_errors_before_routing_use_each_protocols_format(api):
    assert list(ok(api.get("/v2/absent"), 404)) == ["error"]
    assert list(ok(api.get("/v2", headers={"host": "elsewhere.example"}), 400)) == ["error"]
    reply = ok(api.post("/models/absent/invocations", json={"inputs": SOME_ROWS}), 404)
    assert reply["error_code"] == "RESOURCE_DOES_NOT_EXIST"


def test_mlflow_gets_one_prediction_for_each_line(api):
    model_id = trained(api, features=["months", "spend"])
    content = "months,spend\n1,10\n,\n2,20\n4,35\n7,65\n"
    assert len(ok(api.post(f"/models/{model_id}/invocations", content=content))["predictions"]) == 5


def test_a_float32_matches_a_missing_value_marker(api):
    rows = [{"x": -99.9 if n % 2 else n, "left": n % 2} for n in range(100)]
    dataset = ok(api.post("/datasets?missing=-99.9", content=as_csv(rows)), 201)
    model_id = trained(api, dataset_id=dataset["id"], features=["x"])
    tensor = {"name": "x", "datatype": "FP32", "shape": [1], "data": [float(np.float32(-99.9))]}
    reply = ok(api.post(f"/v2/models/{model_id}/infer", json={"inputs": [tensor]}))
    assert reply["outputs"][0]["data"] == [1]
