"""The client's results against the server's OpenAPI document."""

import pytest

from tests.api import ok
from woodlot_service.client import _results


def follow(schema, definitions):
    if "$ref" in schema:
        return [definitions[schema["$ref"].rpartition("/")[2]]]
    choices = schema.get("anyOf", schema.get("oneOf"))
    if choices is None:
        return [schema]
    return [found for choice in choices for found in follow(choice, definitions)]


def check_alike(ours, theirs, definitions, place):
    ours, theirs = follow(ours, definitions[0]), follow(theirs, definitions[1])
    if ours == [{}]:
        return
    by_type = {choice["type"]: choice for choice in ours}
    assert set(by_type) == {choice["type"] for choice in theirs}, place
    for served in theirs:
        own = by_type[served["type"]]
        if "properties" in own:
            assert set(own["properties"]) == set(served["properties"]), place
            for name, part in own["properties"].items():
                check_alike(part, served["properties"][name], definitions, f"{place}.{name}")
            assert set(own.get("required", [])) <= set(served["required"]), place
        for inner in ("items", "additionalProperties"):
            if isinstance(own.get(inner), dict):
                check_alike(own[inner], served[inner], definitions, f"{place}[]")


@pytest.mark.parametrize(
    "name",
    [
        "Alias",
        "Dataset",
        "Job",
        "MetricDefinitions",
        "Metrics",
        "Model",
        "ModelSummary",
        "Monitor",
        "MonitorReport",
        "OutcomesReceipt",
        "Predictions",
    ],
)
def test_a_result_has_the_fields_and_types_that_the_server_describes(api, name):
    served = ok(api.get("/openapi.json"))["components"]["schemas"]
    # A warning or an alert leaves out the `column` that it lacks, which the client shows as None.
    for notice in ("WarningItem", "Alert"):
        served[notice]["properties"]["column"] = {"anyOf": [{"type": "string"}, {"type": "null"}]}
    own = getattr(_results, name).model_json_schema()
    theirs = served["ModelDetail" if name == "Model" else name]
    check_alike(own, theirs, (own.get("$defs", {}), served), name)
