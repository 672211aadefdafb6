"""Each limit in the settings is enforced, and its error names the setting."""

import json
import socket

import numpy as np
import pytest

import woodlot
from tests.api import CSV, QUICK, ROWS, as_csv, error_detail, finished, ok, submit, trained
from tests.servers import TIMEOUT_SECONDS, Server

LIMITS = {
    "max_upload_mb": 4,
    "max_json_mb": 2,
    "max_model_mb": 1,
    "max_columns": 200,
    "max_classes": 2,
    "max_trees": 400,
    "max_candidates": 3,
    "max_prediction_rows": 50,
    "max_explained_rows": 5,
}
TREE = {"algorithm": "decision_tree"}


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("strict"), **LIMITS) as running:
        yield running.client
        assert "Traceback" not in running.log, running.log


@pytest.fixture(scope="module")
def served(strict):
    return trained(strict)


def forest(n_trees):
    return {"algorithm": "random_forest", "params": {"n_estimators": n_trees}}


def error_for_unfinished_body(api, path, rest):
    """Send the start of a request, and return the body of the 413 that answers it."""
    with socket.create_connection(("127.0.0.1", api.base_url.port), TIMEOUT_SECONDS) as connection:
        connection.sendall(f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{rest}".encode())
        with connection.makefile("rb") as reply:
            assert reply.readline().split()[1] == b"413"
            headers = dict(line.strip().split(b": ") for line in iter(reply.readline, b"\r\n"))
            return reply.read(int(headers[b"content-length"])).decode()


def train(api, **fields):
    return api.post("/train", json={"rows": ROWS, "target": "left"} | fields)


@pytest.mark.parametrize(
    ("path", "setting"),
    [("/datasets", "max_upload_mb"), ("/train", "max_json_mb"), ("/models", "max_model_mb")],
)
@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_large_body_is_refused_before_its_end(strict, path, setting, is_chunked):
    size = (LIMITS[setting] << 20) + 1
    rest = f"Content-Length: {size}\r\n\r\n"
    if is_chunked:
        rest = f"Transfer-Encoding: chunked\r\n\r\n{size:x}\r\n{'x' * size}\r\n"
    assert setting.upper() in error_for_unfinished_body(strict, path, rest)


@pytest.mark.parametrize("path", ["/predict", "/models/any/invocations"])
def test_a_large_prediction_is_refused_once_it_is_seen_to_be_json(api, path):
    rest = f"Content-Length: {2 << 20}\r\n\r\n{{{' ' * (1 << 20)}"
    assert "WOODLOT_MAX_JSON_MB" in error_for_unfinished_body(api, path, rest)


def test_a_file_to_predict_from_may_exceed_the_json_limit(api, model_id):
    rows = [row | {"note": "x" * 400_000} for row in ROWS[:3]]
    for path, content in [
        (f"/predict?model_id={model_id}", "\n".join(map(json.dumps, rows))),
        (f"/models/{model_id}/invocations", as_csv(rows)),
    ]:
        assert len(ok(api.post(path, content=content))["predictions"]) == 3


@pytest.mark.parametrize("path", ["/train", "/predict", "/evaluations"])
@pytest.mark.parametrize("depth", [64, 100_000])
def test_deep_json_is_refused(api, path, depth):
    reply = api.post(path, content='{"rows": ' + "[" * depth)
    assert "WOODLOT_MAX_JSON_DEPTH" in error_detail(reply, 413, "too_large")


def test_deep_json_in_a_form_or_a_query_is_refused(api):
    deep = '{"a": ' * 65 + "1" + "}" * 65
    for reply in (
        api.post("/train", files={"file": CSV}, data={"target": "left", "params": deep}),
        api.post("/datasets", content=CSV, params={"types": deep}),
    ):
        assert "WOODLOT_MAX_JSON_DEPTH" in error_detail(reply, 413, "too_large")


def test_fields_beside_the_table_are_limited(strict):
    for reply in (
        train(strict, ignore=["x" * 1000] * 1100),
        strict.post("/train", files={"file": CSV}, data={"ignore": "x" * (1 << 20) + "x"}),
        strict.post("/train", files={"file": CSV}, data={"ignore": ["x" * 600_000] * 2}),
        strict.post("/train", files={"file": CSV}, data={"ignore": ["x"] * 300}),
    ):
        assert "1 MB" in error_detail(reply, 413, "too_large")


@pytest.mark.parametrize(
    ("fields", "count"),
    [
        (forest(401), 401),
        ({"candidates": [forest(201), forest(200)]}, 401),
        (forest(1) | {"search": {"space": {"n_estimators": [100, 150, 200]}}}, 450),
        ({"algorithm": "voting", "params": {"estimators": [forest(400), TREE]}}, 401),
        ({"algorithm": "bagging", "params": {"estimator": forest(21), "n_estimators": 20}}, 420),
        ({"algorithm": "stacking", "params": {"estimators": [forest(101)], "cv": 3}}, 404),
        ({"algorithm": "easy_ensemble", "params": {"n_rounds": 21, "n_estimators": 20}}, 420),
    ],
)
def test_trees_are_counted_over_members_and_candidates(strict, fields, count):
    detail = error_detail(train(strict, **fields), 422, "too_many_trees")
    assert f"{count} trees" in detail
    assert "400 (WOODLOT_MAX_TREES)" in detail


@pytest.mark.parametrize(
    "fields",
    [
        {"candidates": [TREE] * 4},
        TREE | {"search": {"space": {"max_depth": [1, 2, 3, 4]}}},
        TREE | {"search": {"method": "random", "space": {"max_depth": [*range(1, 99)]}}},
        {"candidates": [TREE, forest(2)], "search": {"space": {"max_depth": [1, 2]}}},
    ],
)
def test_candidates_are_limited(strict, fields):
    detail = error_detail(train(strict, **fields), 422, "too_many_candidates")
    assert "3 (WOODLOT_MAX_CANDIDATES)" in detail


def test_a_request_at_the_limits_is_accepted(strict):
    job = ok(train(strict, candidates=[forest(n_trees) for n_trees in (1, 2, 397)]), 202)
    strict.post(f"/jobs/{job['id']}/cancel")


def test_a_short_request_cannot_expand_into_a_huge_one(api):
    large_vote = {"algorithm": "voting", "params": {"estimators": [TREE] * 50}}
    error_detail(train(api, **large_vote, candidates=[{}] * 50), 422, "too_many_members")
    large_params = TREE | {"params": {"class_weight": {"x" * 100_000: 1}}}
    equal = {"method": "random", "space": {"max_depth": [1] * 99, "min_samples_leaf": [1] * 99}}
    assert "8 MB" in error_detail(
        train(api, **large_params, search=equal), 422, "too_many_candidates"
    )


def test_classes_are_limited_in_training_resampling_and_import(strict, api):
    table_id = ok(strict.post("/datasets", content=CSV), 201)["id"]
    request = {"dataset_id": table_id, "target": "mood", "resampler": "smote"}
    archive = api.get(f"/models/{trained(api, target='mood')}/download").content
    for reply in (
        strict.post("/train", json=request),
        strict.post("/resample", json=request),
        strict.post("/models", content=archive),
    ):
        assert "2 (WOODLOT_MAX_CLASSES)" in error_detail(reply, 422, "too_many_classes")


def test_an_imported_models_columns_trees_and_depth_are_limited(strict, api, tmp_path):
    def send(learner, X, y, client=strict):
        woodlot.save(learner.fit(X, y), tmp_path / "model")
        return client.post("/models", content=(tmp_path / "model").read_bytes())

    tree = woodlot.DecisionTreeClassifier()
    ok(send(tree, np.eye(2, 200), [0, 1]), 201)
    assert "WOODLOT_MAX_COLUMNS" in error_detail(
        send(tree, np.eye(2, 201), [0, 1]), 413, "too_large"
    )
    reply = send(woodlot.RandomForestClassifier(n_estimators=401), np.eye(2), [0, 1])
    assert "WOODLOT_MAX_TREES" in error_detail(reply, 422, "too_many_trees")
    # With alternating labels, each split separates one row.
    rows = np.arange(10_002)
    reply = send(tree, rows[:, None], rows % 2, api)
    assert "10,001 splits deep" in error_detail(reply, 422, "tree_too_large")


def test_a_model_that_grows_too_large_fails_its_job(strict):
    request = QUICK | forest(400) | {"target": "spend", "validation": {"method": "holdout"}}
    job = finished(strict, submit(strict, request))
    assert job["error"]["code"] == "model_too_large"
    assert "1 MB (WOODLOT_MAX_MODEL_MB)" in job["error"]["message"]


@pytest.mark.parametrize(
    ("explain", "setting"), [(False, "max_prediction_rows"), (True, "max_explained_rows")]
)
def test_rows_per_prediction_are_limited(strict, served, explain, setting):
    options, limit = {"model_id": served, "explain": explain}, LIMITS[setting]
    reply = strict.post("/predict", json=options | {"rows": ROWS[:limit]})
    assert len(ok(reply)["predictions"]) == limit
    for reply in (
        strict.post("/predict", json=options | {"rows": ROWS[: limit + 1]}),
        strict.post("/predict", params=options, content=as_csv(ROWS[: limit + 1])),
    ):
        assert f"{limit} (WOODLOT_{setting.upper()})" in error_detail(reply, 413, "too_many_rows")


def test_wide_replies_hold_fewer_rows(strict, served):
    extras = dict.fromkeys(map(str, range(98)))
    body = {"model_id": served, "rows": [ROWS[0] | extras, *ROWS[:10]], "keep": list(extras)}
    assert "limit of 10 " in error_detail(strict.post("/predict", json=body), 413, "too_many_rows")
