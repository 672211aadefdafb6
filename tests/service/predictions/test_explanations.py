"""Explanations of predictions, feature importances, and drawings of single trees."""

from xml.etree import ElementTree

import pytest

import woodlot
from tests.api import CSV, ROWS, WANT_CSV, error_detail, ok, read_csv, trained


def explain(api, model_id, rows):
    return api.post("/predict", json={"model_id": model_id, "rows": rows, "explain": True})


def test_explanations_add_up_and_match_the_library(api, model_id, tmp_path):
    reply = ok(explain(api, model_id, ROWS[:5]))
    (tmp_path / "model").write_bytes(api.get(f"/models/{model_id}/download").content)
    from_library = woodlot.load(tmp_path / "model").explain(ROWS[:5])
    for explanation, score, expected in zip(
        reply["explanations"], reply["scores"], from_library, strict=True
    ):
        assert (explanation["class"], explanation["scale"], explanation["method"]) == (
            "Yes",
            "probability",
            "tree_shap",
        )
        assert explanation["baseline"] + sum(
            explanation["contributions"].values()
        ) == pytest.approx(score)
        assert (explanation["output"], explanation["contributions"]) == (
            score,
            expected.contributions,
        )
    assert reply["warnings"] == []
    assert "explanations" not in ok(api.post("/predict", json={"model_id": model_id, "rows": ROWS}))


def test_a_file_is_explained_as_csv(api, model_id):
    query = {"model_id": model_id, "explain": "true"}
    row = read_csv(api.post("/predict", params=query, content=CSV, headers=WANT_CSV))[1]
    parts = ["explanation_baseline", "contribution_months", "contribution_plan"]
    assert sum(float(row[name]) for name in parts) == pytest.approx(float(row["probability_Yes"]))


def test_a_sampled_explanation_says_so_and_has_a_lower_limit(api, model_id):
    assert "1,000" in error_detail(explain(api, model_id, ROWS * 4), 413, "too_many_rows")
    median = trained(api, target="spend", algorithm="adaboost", params={"n_estimators": 5})
    reply = ok(explain(api, median, ROWS[1:2]))
    (explanation,) = reply["explanations"]
    assert (explanation["class"], explanation["method"]) == (None, "sampled")
    assert explanation["baseline"] + sum(explanation["contributions"].values()) == pytest.approx(
        explanation["output"]
    )
    assert explanation["output"] == reply["predictions"][0]
    assert [warning["code"] for warning in reply["warnings"]] == ["sampled_explanation"]
    assert "limit of 100 " in error_detail(explain(api, median, ROWS), 413, "too_many_rows")


def test_a_model_shows_each_kind_of_importance(api, model_id):
    model = ok(api.get(f"/models/{model_id}"))
    kinds = model["importance_kinds"]
    assert kinds["impurity"] == pytest.approx(model["importances"])
    assert sum(kinds["gain"].values()) == pytest.approx(1)
    for column in ("months", "plan"):
        measured = kinds["permutation"]["columns"][column]
        assert measured["drop"] > 2 * measured["standard_error"] > 0
    assert (model["trees"], model["explanation_method"]) == (10, "tree_shap")


def test_a_tree_comes_in_three_forms(api, model_id):
    path = f"/models/{model_id}/trees/9"
    tree = ok(api.get(path, params={"depth": 1}))
    assert (tree["tree"], tree["classes"], len(tree["nodes"])) == (9, ["No", "Yes"], 3)
    for format, media_type in [("text", "text/plain"), ("svg", "image/svg+xml")]:
        reply = api.get(path, headers={"Accept": media_type})
        assert reply.headers["content-type"].startswith(media_type)
        assert reply.text == api.get(path, params={"format": format}).text
        assert tree["nodes"][0]["split"]["column"] in reply.text
    assert ElementTree.fromstring(reply.text).tag.endswith("svg")


def test_a_tree_that_cannot_be_shown_is_refused_with_the_reason(api, model_id):
    for number in (10, -1, 10**30):
        reply = api.get(f"/models/{model_id}/trees/{number}")
        assert "0 to 9" in error_detail(reply, 404, "tree_not_found")
    assert api.get(f"/ui/models/{model_id}/tree?number=10&depth=1").status_code == 404
    error_detail(api.get("/models/none/trees/0"), 404, "model_not_found")
    for query in ({"format": "png"}, {"depth": 0}):
        reply = api.get(f"/models/{model_id}/trees/0", params=query)
        assert next(iter(query)) in error_detail(reply, 422, "invalid_field")
    linear = trained(api, algorithm="linear", params={})
    assert "no trees" in error_detail(api.get(f"/models/{linear}/trees/0"), 404, "tree_not_found")
