"""Every error response has a stable code, and a message that names its cause."""

import json

import pytest

from tests.api import CSV, ROWS, error_detail, ok


@pytest.mark.parametrize(
    ("request_line", "status", "code", "cause"),
    [
        ("GET /modles", 404, "route_not_found", "did you mean '/models'?"),
        ("POST /predict/", 404, "route_not_found", "did you mean '/predict'?"),
        ("PUT /datasets", 405, "method_not_allowed", "POST, GET"),
        ("GET /jobs/nothing", 404, "job_not_found", "'nothing'"),
        ("POST /jobs/nothing/cancel", 404, "job_not_found", "'nothing'"),
        ("DELETE /models/nothing", 404, "model_not_found", "'nothing'"),
        ("GET /metrics/nothing/scores", 404, "report_not_found", "'nothing'"),
        ("GET /datasets/nothing/rows", 404, "dataset_not_found", "'nothing'"),
        ("GET /jobs?limt=5", 422, "unknown_parameter", "did you mean 'limit'?"),
        ("POST /datasets?delimeter=;", 422, "unknown_parameter", "did you mean 'delimiter'?"),
        ("GET /jobs?limit=0", 422, "invalid_field", "limit"),
        ("GET /jobs?limit=1&limit=2", 422, "invalid_field", "twice"),
        ("POST /datasets?sheet=a&sheet=b", 422, "invalid_field", "twice"),
        ("POST /datasets?missing=a&missing=b", 422, "missing_data", "empty"),
        ("POST /train?wiat=1", 422, "unknown_parameter", "did you mean 'wait'?"),
        ("GET /jobs?cursor=x", 422, "invalid_field", "next_cursor"),
        ("GET /jobs/any?wait=nan", 422, "invalid_field", "wait"),
        ("POST /datasets", 422, "missing_data", "empty"),
        ("POST /predict", 422, "missing_field", "model_id"),
        ("POST /train", 422, "invalid_json", "JSON object"),
    ],
)
def test_every_error_is_a_problem_that_names_its_cause(api, request_line, status, code, cause):
    assert cause in error_detail(api.request(*request_line.split()), status, code)


@pytest.mark.parametrize("path", ["/train", "/predict"])
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"rows": [', "line 1"),
        ('{"rows": [{"a": NaN}]}', "send null"),
        ('{"rows": "\\ud800"}', "line 1"),
    ],
)
def test_invalid_json_is_refused(api, path, body, cause):
    assert cause in error_detail(api.post(path, content=body), 422, "invalid_json")


METHODS = "auto, holdout, kfold, group, time, oob, dataset"


@pytest.mark.parametrize(
    ("fields", "code", "detail"),
    [
        (
            {"validation": {"folds": 10}},
            "missing_field",
            f"the field 'validation.method' is required; the choices are {METHODS}",
        ),
        (
            {"validation": {"method": "k-fold"}},
            "invalid_field",
            f"validation.method: there is no method 'k-fold'; the choices are {METHODS}; "
            "did you mean 'kfold'?",
        ),
        ({"max_depth": 3}, "unknown_field", "unknown field 'max_depth'; a learner's parameters go"),
        ({"rows": [[1, 2]]}, "invalid_field", "rows[0]: give a JSON object of names and values"),
        ({"validation": {"method": None}}, "invalid_field", "validation.method: there is no"),
        ({"threshold": {"method": ["cost"]}}, "invalid_field", "threshold.method: there is no"),
        (
            {"validation": "kfold"},
            "invalid_field",
            "validation: give a JSON object, whose 'method' is one of auto, holdout (with "
            "test_size, group_duplicates), kfold (with folds, repeats, group_duplicates), ",
        ),
        (
            {"validation": {"method": "group"}},
            "missing_field",
            "the field 'validation.column' is required with the method 'group'",
        ),
        ({"validation": {"method": "kfold", "folds": 1}}, "invalid_field", "validation.folds: "),
        (
            {"validation": {"method": "time", "folds": 2, "test_size": 0.5}},
            "invalid_field",
            "validation: give 'folds' or 'test_size', not both",
        ),
        (
            {"validation": {"method": "kfold", "fold": 3}},
            "unknown_field",
            "unknown field 'validation.fold'; the method 'kfold' takes only method, folds, "
            "repeats, group_duplicates; did you mean 'folds'?",
        ),
        (
            {"threshold": {"method": "fixed", "beta": 2, "value": 0.5}},
            "unknown_field",
            "unknown field 'threshold.beta'; the method 'fixed' takes only method, value, and "
            "'beta' goes with 'f_beta'",
        ),
        (
            {"candidates": [{"calibration": "none"}]},
            "unknown_field",
            "unknown field 'candidates[0].calibration'; 'candidates[0]' takes only algorithm, "
            "params, objective, resampler, rotation, and 'calibration' goes at the top level of "
            "the request",
        ),
        (
            {"candidates": [{"resampler": {}}]},
            "missing_field",
            "the field 'candidates[0].resampler.name' is required",
        ),
        ({"search": {"space": {"max_depth": 3}}}, "invalid_field", "search.space.max_depth: "),
        ({"positive_class": ["Yes"]}, "invalid_field", "positive_class: "),
    ],
)
def test_a_nested_error_names_the_field_as_the_user_wrote_it(api, fields, code, detail):
    reply = api.post("/train", json={"rows": ROWS[:2], "target": "left"} | fields)
    assert error_detail(reply, 422, code).startswith(detail)


def test_json_is_accepted_with_curls_default_content_type(api, model_id):
    body = json.dumps({"model_id": model_id, "rows": ROWS[:1]})
    headers = {"content-type": "application/x-www-form-urlencoded"}
    assert len(ok(api.post("/predict", content=body, headers=headers))["predictions"]) == 1


def test_mistakes_in_a_form_are_explained(api):
    forgot_the_at_sign = {"file": (None, "table.csv"), "target": (None, "left")}
    assert "file=@" in error_detail(
        api.post("/train", files=forgot_the_at_sign), 422, "invalid_field"
    )
    assert "'file'" in error_detail(
        api.post("/datasets", files={"data": CSV}), 422, "unknown_field"
    )
    reply = api.post("/train", files={"file": CSV}, data={"target": "left", "params": "{oops"})
    assert "'params'" in error_detail(reply, 422, "invalid_json")
    reply = api.post("/datasets", content=b"x", headers={"content-type": "multipart/form-data"})
    assert "boundary" in error_detail(reply, 400, "bad_request")


def test_health_checks_answer_head(api):
    assert [api.head(path).status_code for path in ("/health", "/ready")] == [200, 200]
