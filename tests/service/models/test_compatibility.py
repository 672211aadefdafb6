"""Which models an alias may move to without `force`."""

import json
import uuid

import pytest

from tests.api import ROWS, error_detail, ok, trained
from tests.archives import with_manifest

_TABLE = [
    row
    | {
        "joined": f"{1 + index % 28:02}/{1 + index % 12:02}/2024",
        "member": index % 3 == 0,
        "floor": index % 4,
        "rent": f"{index % 50}.25",
    }
    for index, row in enumerate(ROWS)
]
_FEATURES = ["months", "plan", "joined", "member", "floor", "rent"]


def rewritten(column, change):
    return {"rows": [row | {column: change(row[column])} for row in _TABLE]}


def renamed(**names):
    rows = [{names.get(name, name): cell for name, cell in row.items()} for row in _TABLE]
    features = [names.get(name, name) for name in _FEATURES]
    return {"rows": rows, "features": features, "target": names.get("left", "left")}


def first_row_with(**cells):
    return {"rows": [_TABLE[0] | cells, *_TABLE[1:]]}


def month_first(date):
    day, month, year = date.split("/")
    return f"{month}/{day}/{year}"


def as_category(column):
    return {"reading": {"types": json.dumps({column: "category"})}}


def labelled(no, yes, **fields):
    return rewritten("left", {"No": no, "Yes": yes}.get) | fields


def train(api, fields):
    quick = {"algorithm": "decision_tree", "params": {"max_depth": 3}}
    request = quick | {"features": _FEATURES, "validation": {"method": "holdout"}} | fields
    rows, reading = request.pop("rows", _TABLE), request.pop("reading", None)
    dataset = ok(api.post("/datasets", json=rows, params=reading), 201)
    return trained(api, dataset_id=dataset["id"], **request)


@pytest.fixture(scope="module")
def base_model(api):
    return train(api, {})


def alias_of(api, model_id):
    path = f"/aliases/live-{uuid.uuid4().hex[:8]}"
    ok(api.put(path, json={"model_id": model_id}))
    return path


FLOOR_AS_CATEGORY = as_category("floor")
SENTINEL = first_row_with(floor=-999) | {"reading": {"missing": "-999"}}
MOOD = {"target": "mood"}
SPEND = {"target": "spend", "algorithm": "extreme_boosting", "params": {"n_estimators": 2}}
EXPOSED = SPEND | {
    "rows": [row | {"years": 1 + row["floor"], "days": 30 + row["member"]} for row in _TABLE],
    "exposure": "years",
}
COMPATIBLE = {
    "fewer inputs": ({}, {"features": ["months"]}),
    "another threshold": ({}, {"threshold": {"method": "min_recall", "value": 0.99}}),
    "more categories": ({}, first_row_with(plan="trial")),
    "fewer categories": ({}, rewritten("plan", lambda plan: plan.replace("plus", "pro"))),
    "names in another case": ({}, renamed(months="MONTHS", left="Left")),
    "booleans, now as the categories Yes and No": (
        {},
        rewritten("member", {True: "Yes", False: "No"}.get) | as_category("member"),
    ),
    "a new marker of missing values": ({}, SENTINEL),
    "numerals, now as numbers": (FLOOR_AS_CATEGORY, {}),
}
INCOMPATIBLE = {
    "another input": ({}, {"features": ["plan", "spend"]}, "also needs 'spend'"),
    "numbers as categories": ({}, FLOOR_AS_CATEGORY, "'floor' as categories, not as numbers"),
    "strings as numbers": ({}, rewritten("plan", len), "'plan' as numbers, not as categories"),
    "booleans as numbers": (
        {},
        rewritten("member", lambda member: 2.5 * member),
        "'member' as numbers, not as true or false",
    ),
    "recoded categories": ({}, rewritten("plan", "tier-{}".format), "none of the categories"),
    "another date order": ({}, rewritten("joined", month_first), "month first, not day first"),
    "another decimal mark": (
        {},
        rewritten("rent", lambda rent: rent.replace(".", ",")),
        "'rent' with the decimal mark ',', not '.'",
    ),
    "a sentinel, now a number": (SENTINEL, {}, "does not read '-999' in 'floor' as missing"),
    "a missing word, now refused": (first_row_with(rent="ask"), {}, "'ask' in 'rent' as missing"),
    "another target": ({}, renamed(left="renewed"), "predicts 'renewed', not 'left'"),
    "another task": ({}, labelled(0, 1, task="regression"), "task is regression, not binary"),
    "another positive class": ({}, {"positive_class": "No"}, 'class "No", not "Yes"'),
    "booleans for integers": (labelled(0, 1), labelled(False, True), "false, true and lacks 0, 1"),
    "another exposure": (
        EXPOSED | {"features": ["days"]},
        EXPOSED | {"features": ["years"], "exposure": "days"},
        "the exposure 'days', but",
    ),
    "rates for totals": (EXPOSED, SPEND, "has no exposure, but the old one has the exposure"),
    "a quantile for a mean": (
        SPEND,
        SPEND | {"objective": {"name": "quantile", "params": {"level": 0.9}}},
        "predicts the 0.9 quantile, not the mean",
    ),
    "other classes": (MOOD, MOOD | rewritten("mood", lambda mood: mood[:-1]), 'adds "cal"'),
}


@pytest.mark.parametrize(("before", "after"), COMPATIBLE.values(), ids=COMPATIBLE)
def test_a_compatible_model_takes_over_and_answers_the_same_callers(api, base_model, before, after):
    old, new = (train(api, fields) if fields else base_model for fields in (before, after))
    path = alias_of(api, old)
    assert ok(api.put(path, json={"model_id": new}))["warnings"] == []
    request = {"model_id": path.rpartition("/")[2], "rows": _TABLE[1:20]}
    reply = ok(api.post("/predict", json=request))
    assert (reply["model_id"], reply["classes"]) == (new, ["No", "Yes"])
    assert {warning.get("column") for warning in reply["warnings"]} <= {"plan"}


@pytest.mark.parametrize(("before", "after", "cause"), INCOMPATIBLE.values(), ids=INCOMPATIBLE)
def test_an_incompatible_model_needs_force(api, base_model, before, after, cause):
    path, new = alias_of(api, train(api, before) if before else base_model), train(api, after)
    unchanged = ok(api.get(path))
    detail = error_detail(api.put(path, json={"model_id": new}), 409, "incompatible_model")
    assert cause in detail
    assert "`force`" in detail
    assert ok(api.get(path)) == unchanged
    forced = ok(api.put(path, json={"model_id": new, "force": True}))
    assert forced["model_id"] == new
    assert [cause in warning["message"] for warning in forced["warnings"]] == [True]


@pytest.mark.parametrize(
    "objectives",
    [("squared", "poisson"), ("absolute", {"name": "quantile", "params": {"level": 0.5}})],
)
def test_objectives_that_estimate_the_same_are_compatible(api, objectives):
    old, new = (
        train(api, SPEND | {"target": "rent", "features": ["plan"], "objective": each})
        for each in objectives
    )
    assert ok(api.put(alias_of(api, old), json={"model_id": new}))["warnings"] == []


def test_probabilities_in_another_order_need_force(api, base_model):
    def reverse(manifest):
        manifest["target"] |= {"classes": ["Yes", "No"], "positive_index": 0}

    archive = with_manifest(api.get(f"/models/{base_model}/download").content, reverse)
    new = ok(api.post("/models", content=archive), 201)["id"]
    problem = ok(api.put(alias_of(api, base_model), json={"model_id": new}), 409)
    assert problem["causes"] == [
        """the new model's probabilities are in the order "Yes", "No", not "No", "Yes\""""
    ]


def test_every_cause_is_named_and_a_rollback_is_never_refused(api, base_model):
    path, new = alias_of(api, base_model), train(api, MOOD | {"features": ["plan", "spend"]})
    problem = ok(api.put(path, json={"model_id": new}), 409)
    assert len(problem["causes"]) == 3
    assert all(cause in problem["detail"] for cause in problem["causes"])
    inputs, outputs = ok(api.put(path, json={"model_id": new, "force": True}))["warnings"]
    assert (inputs["code"], outputs["code"]) == ("inputs_changed", "outputs_changed")
    assert "'spend'" in inputs["message"]
    assert "'plan'" not in inputs["message"]

    alias = ok(api.post(f"{path}/rollback"))
    assert alias["model_id"] == base_model
    assert [warning["code"] for warning in alias["warnings"]] == [
        "inputs_changed",
        "outputs_changed",
    ]
