"""The OpenAPI document is complete, and its examples work."""

import json
import re

import pytest

from tests.api import finished, ok
from woodlot_service.http.openapi import EXAMPLE_DATASET_ID, EXAMPLE_MODEL_ID


@pytest.fixture(scope="module")
def document(api):
    return ok(api.get("/openapi.json"))


def test_every_example_works(api, document):
    def forms(path):
        return document["paths"][path]["post"]["requestBody"]["content"]

    def examples(path, placeholder, real_id):
        content = json.loads(json.dumps(forms(path)).replace(placeholder, real_id))
        fields = content["multipart/form-data"]["schema"]["properties"]
        form = {name: field["example"] for name, field in fields.items() if name != "file"}
        yield {"files": {"file": table}, "data": form}
        for example in content["application/json"]["examples"].values():
            yield {"json": example["value"]}

    table = forms("/datasets")["text/csv"]["example"].encode()
    dataset_id = ok(api.post("/datasets", content=table), 201)["id"]
    for example in examples("/train", EXAMPLE_DATASET_ID, dataset_id):
        job = finished(api, ok(api.post("/train", **example), 202)["id"])
        assert job["status"] == "succeeded", job
    for example in examples("/predict", EXAMPLE_MODEL_ID, job["id"]):
        assert ok(api.post("/predict", **example))["predictions"]
    for path in ("/evaluations", "/batch-predictions"):
        for example in forms(path)["application/json"]["examples"].values():
            body = json.dumps(example["value"]).replace(EXAMPLE_DATASET_ID, dataset_id)
            queued = ok(api.post(path, content=body.replace(EXAMPLE_MODEL_ID, job["id"])), 202)
            assert finished(api, queued["id"])["status"] == "succeeded"
    for path in ("/v2/models/{name}/infer", "/models/{id}/invocations"):
        for example in forms(path)["application/json"]["examples"].values():
            ok(api.post(path.format(name=job["id"], id=job["id"]), json=example["value"]))
    for example in forms("/resample")["application/json"]["examples"].values():
        body = json.dumps(example["value"]).replace(EXAMPLE_DATASET_ID, dataset_id)
        assert finished(api, ok(api.post("/resample", content=body), 202)["id"])[
            "result_dataset_id"
        ]


def test_every_reference_resolves(document):
    names = set(re.findall(r'"\$ref": "([^"]+)"', json.dumps(document)))
    assert names <= {f"#/components/schemas/{name}" for name in document["components"]["schemas"]}


def test_every_error_is_described_as_a_problem(document):
    for path, operations in document["paths"].items():
        if path.startswith("/v2") or path.endswith("/invocations"):  # These have their own shapes.
            continue
        for operation in operations.values():
            errors = [reply for status, reply in operation["responses"].items() if status > "3"]
            assert {kind for reply in errors for kind in reply["content"]} == {
                "application/problem+json"
            }


@pytest.mark.parametrize(
    ("path", "status", "names"),
    [
        ("/datasets", "201", ["Location"]),
        ("/models", "201", ["Location"]),
        ("/train", "202", ["Location"]),
        ("/train", "200", ["Location"]),
        ("/train", "429", ["Retry-After"]),
        ("/predict", "200", ["Woodlot-Model", "Woodlot-Warnings"]),
        ("/models/{id}/invocations", "200", ["Woodlot-Model", "Woodlot-Warnings"]),
        ("/v2/models/{name}/infer", "200", ["Woodlot-Model", "Woodlot-Warnings"]),
    ],
)
def test_the_headers_of_replies_are_declared(document, path, status, names):
    assert list(document["paths"][path]["post"]["responses"][status]["headers"]) == names


def test_the_root_links_to_the_documentation(api):
    assert 'href="/docs"' in api.get("/").text
    assert "/openapi.json" in api.get("/docs").text


def test_the_catalogue_is_served(api):
    assert "n_estimators" in json.dumps(ok(api.get("/algorithms")))
