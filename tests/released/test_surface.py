"""A program written against a release keeps working."""

import json

import pytest

from tests.api import ok
from tests.released.openapi import breaking_changes
from tests.released.surface import NAMES, OPENAPI, broken_names, public_names, recorded_names


def committed():
    return json.loads(OPENAPI.read_text())


def test_the_served_api_keeps_the_committed_documents_promises(api):
    assert breaking_changes(committed(), ok(api.get("/openapi.json"))) == []


def test_the_committed_document_is_the_served_one(api):
    assert committed() == ok(api.get("/openapi.json")), "run `make surface`"


def test_no_name_is_lost_and_none_is_added_by_accident():
    assert broken_names(recorded_names(), public_names()) == []
    assert public_names() == recorded_names(), (
        f"hide it, or promise it in {NAMES.name} by `make surface`"
    )


def test_a_lost_name_and_a_new_demand_are_noticed():
    old = {"f()": {"x@0", "x!", "y@1"}, "g()": set()}
    new = {"f()": {"x@0", "y", "z", "z!"}, "h()": {"x", "x!"}}

    assert set(broken_names(old, new)) == {"f(): y@1 is gone", "f(): z is required", "g(): is gone"}


def changed(path, value):
    """The committed document with one value set, or removed by None."""
    document = place = committed()
    *steps, last = path.split()
    for step in ["paths" if path.startswith("/") else "components", *steps]:
        place = place[int(step) if isinstance(place, list) else step]
    if value is None:
        del place[last]
    else:
        place[last] = value
    return document


KFOLD, JOB, WAIT = "schemas KFoldValidation", "schemas Job", "/train post parameters 0"


@pytest.mark.parametrize(
    ("path", "value", "complaint"),
    [
        ("/train post", None, "POST /train: is gone"),
        ("/train post operationId", "fit", "has another operationId"),
        ("/train post responses 202", None, "202: is gone"),
        ("/train post requestBody content multipart/form-data", None, "form-data: is gone"),
        (f"{WAIT} name", "hold", "query.wait: is gone"),
        (f"{WAIT} required", True, "query.wait: is required"),
        (f"{WAIT} schema maximum", 60, "tighter maximum"),
        (f"{WAIT} schema type", "integer", "number does not fit integer"),
        (f"{KFOLD} properties folds", None, "validation folds: is gone"),
        (f"{KFOLD} properties folds default", 10, "folds: has another default"),
        (f"{KFOLD} properties folds minimum", 3, "tighter minimum"),
        (f"{KFOLD} properties method const", "folds", "takes fewer values"),
        (f"{KFOLD} required", ["folds"], "folds: is required"),
        ("schemas Candidate properties algorithm enum", ["auto"], "takes fewer values"),
        (f"{JOB} properties progress", None, "items[] progress: is gone"),
        ("schemas JobStatus enum", ["queued"], "status: lacks some of its values"),
        ("/train post responses 202 headers", None, "202 Location: is gone"),
        (f"{JOB} required", [], "id: may be absent"),
        (f"{JOB} properties attempts type", "number", "number does not fit integer"),
        (
            f"{JOB} properties id",
            {"anyOf": [{"type": "string"}, {"type": "null"}]},
            "null does not",
        ),
    ],
)
def test_a_breaking_change_is_noticed(path, value, complaint):
    assert complaint in "\n".join(breaking_changes(committed(), changed(path, value)))


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("/train get", {"operationId": "new", "responses": {}}),
        (f"{WAIT} schema maximum", None),
        (f"{KFOLD} properties shuffle", {"type": "boolean"}),
        (f"{KFOLD} properties folds type", "number"),
        (f"{JOB} properties cost", {"type": "number"}),
        (f"{JOB} properties progress type", "integer"),
        (f"{JOB} properties stage", {"type": "string"}),
    ],
)
def test_an_addition_is_allowed(path, value):
    assert breaking_changes(committed(), changed(path, value)) == []
