"""Requests generated from the OpenAPI document get no 5xx, and no undocumented response.

`pytest -s` shows each operation's responses by status.
"""

import os
from collections import Counter
from random import Random

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from tests.api import CSV, ENDLESS, QUICK, ROWS, all_items, ok, submit, trained
from tests.servers import TIMEOUT_SECONDS, Server

pytestmark = pytest.mark.slow

EXAMPLES = int(os.environ.get("SCHEMATHESIS_EXAMPLES", "6"))
"""The number of valid and of invalid requests per operation; five times as many with a body."""

TENSORS = [
    {"name": "months", "datatype": "FP64", "shape": [1], "data": [3]},
    {"name": "plan", "datatype": "BYTES", "shape": [1], "data": ["pro"]},
]
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    """A separate server, because generated requests can start long jobs and delete things."""
    with Server(tmp_path_factory.mktemp("schemathesis"), job_timeout=20) as running:
        yield running
        assert "Traceback" not in running.log, running.log


def labelled_monitor(api, model_id):
    """A monitor with enough new labelled rows for a retraining."""
    monitor = ok(api.post("/monitors", json={"model_id": model_id, "key": "customer"}), 201)
    rows = [row | {"customer": f"new-{at}", "months": at + 0.5} for at, row in enumerate(ROWS)]
    ok(api.post("/predict", json={"model_id": model_id, "rows": rows}))
    api.post(f"/monitors/{monitor['id']}/outcomes", json={"rows": rows}).raise_for_status()
    return monitor["id"]


def real_values(api):
    """Real values for request fields, so that requests get past the first checks."""
    dataset_id = ok(api.post("/datasets", content=CSV), 201)["id"]
    models = [
        trained(api, dataset_id=dataset_id, target=column, validation={"method": "holdout"})
        for column in ("left", "mood", "spend")
    ]
    pairs = [{"model_id": model_id, "dataset_id": dataset_id} for model_id in models]
    evaluations = [ok(api.post("/evaluations?wait=60", json=pair))["id"] for pair in pairs]
    for alias in ("first", "second"):
        for model_id in models:
            ok(api.put(f"/aliases/{alias}", json={"model_id": model_id, "force": True}))
    return {
        "monitors": [labelled_monitor(api, models[0])],
        "aliases": ["first", "second"],
        "v2": models[:1],
        "version": models[:1],
        "inputs": [TENSORS],
        "dataframe_records": [ROWS[:2]],
        "datasets": [dataset_id],
        "dataset_id": [dataset_id],
        "models": models,
        "model_id": models,
        "metrics": models + evaluations,
        "jobs": [models[0], submit(api, ENDLESS)],
        "n": [0, 1],
        "column": QUICK["features"],
        "target": ["left", "mood", "spend"],
        "rows": [ROWS[:1], ROWS[:40]],
        "features": [QUICK["features"]],
        "slices": [["plan"]],
        "keep": [["customer"]],
        "ignore": [["customer"]],
        "resampler": ["smote", {"name": "random_under"}],
        "tables": [CSV],
        "archives": [api.get(f"/models/{model_id}/download").content for model_id in models],
    }


def make_real(case, values, random):
    """Put real values into a generated request.

    Most other fields are dropped, because the first invalid field would hide all the rest.
    """
    is_form, resource = case.media_type == "multipart/form-data", case.operation.path.split("/")[1]
    files = values["archives" if resource == "models" else "tables"]
    if case.media_type in ("text/csv", "application/octet-stream"):
        case.body = random.choice(files)
    elif isinstance(case.body, dict) and resource == "train" and not is_form:
        case.body.pop("rows", None)
        case.body.pop("dataset_id", None)
        case.body[random.choice(["rows", "dataset_id"])] = None
    elif isinstance(case.body, dict) and case.operation.path.endswith("/invocations"):
        case.body.pop("inputs", None)
        case.body["dataframe_records"] = None
    values = values | {"id": values.get(resource), "file": files if is_form else None}
    if resource in ("aliases", "v2"):
        values["name"] = values[resource]
        case.headers = {}
    kept_fraction = random.choice([0, 0.15, 0.5])
    for part in (case.path_parameters, case.query, case.body):
        for name in list(part) if isinstance(part, dict) else ():
            if values.get(name):
                part[name] = random.choice(values[name])
            elif random.random() >= kept_fraction:
                del part[name]
    if resource == "predict" and case.media_type != "application/json":
        fields = case.body if is_form and isinstance(case.body, dict) else {}
        fields.pop("model_id", None)
        case.query = (case.query or {}) | {"model_id": random.choice(values["model_id"])}
    elif resource == "predict" and case.query:
        case.query.pop("model_id", None)


def exercise(operation, mode, values, url):
    statuses, random = Counter(), Random(0)

    @settings(
        max_examples=EXAMPLES * (5 if operation.body else 1),
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(operation.as_strategy(generation_mode=mode))
    def send(case):
        if random.random() < 0.75:
            make_real(case, values, random)
        if case.query and "wait" in case.query and operation.path != "/jobs/{id}":
            case.query["wait"] = 0
        reply = case.call_and_validate(base_url=url, checks=CHECKS, timeout=TIMEOUT_SECONDS)
        statuses[reply.status_code] += 1

    send()
    return statuses


def in_order(operation):
    """Deletions come last, and monitors go first among them, because they keep their models.

    Reports go before models, because deleting a model deletes its report.
    """
    deletes = operation.method == "delete"
    return deletes, deletes and not operation.path.startswith("/monitors"), operation.path


def test_no_request_gets_a_server_error_or_an_undescribed_reply(target):
    api = target.client
    description = schemathesis.openapi.from_dict(ok(api.get("/openapi.json")))
    operations = [result.ok() for result in description.get_all_operations()]
    values, never_served = real_values(api), set()
    for operation in sorted(operations, key=in_order):
        statuses = exercise(operation, schemathesis.GenerationMode.POSITIVE, values, target.url)
        if operation.query or operation.body:
            mode = schemathesis.GenerationMode.NEGATIVE
            statuses += exercise(operation, mode, values, target.url)
        print(operation.label, dict(sorted(statuses.items())))
        if min(statuses) >= 300:
            never_served.add(operation.label)
        for job in all_items(api, "/jobs"):
            api.post(f"/jobs/{job['id']}/cancel")
        for monitor in all_items(api, "/monitors") if operation.method == "delete" else ():
            api.delete(f"/monitors/{monitor['id']}").raise_for_status()
    assert not never_served
