"""An evaluation against a second model."""

import numpy as np
import pytest
from scipy.stats import ttest_rel

from tests.api import (
    CLAIMS,
    ENDLESS,
    NEW_ROWS,
    POLICIES,
    ROWS,
    all_items,
    error_detail,
    finished,
    ok,
    submit,
    trained,
)
from tests.service.jobs.test_evaluate import post, report_of, stored

STUMP = {"algorithm": "decision_tree", "params": {"max_depth": 1}}


@pytest.fixture(scope="module")
def new_rows(api):
    return stored(api, NEW_ROWS)


@pytest.fixture(scope="module")
def weak_model(api):
    """It reads other columns than the shared model, and was trained on some of the new rows."""
    return trained(api, rows=ROWS[:60] + NEW_ROWS[:20], features=["spend", "plan"], **STUMP)


def test_differences_are_paired_on_the_rows_that_are_new_to_both(
    api, model_id, weak_model, new_rows
):
    report = report_of(api, model_id, new_rows, against=weak_model)
    items = all_items(api, f"/metrics/{report['id']}/scores")
    assert [item["row"] for item in items] == list(range(20, 120))
    (left_out,) = [each for each in report["warnings"] if each["code"] == "training_rows"]
    assert "'against', left out 20 of 120 rows" in left_out["message"]
    assert (report["against"]["model_id"], report["against"]["rows"]) == (weak_model, 100)

    alone = report_of(api, weak_model, new_rows)
    comparison = report["comparison"]
    assert {name: each["value"] for name, each in comparison.items()} == report["metrics"]
    assert {n: each["against"] for n, each in comparison.items()} == pytest.approx(alone["metrics"])
    errors = [
        np.array([(item["score"] - (item["actual"] == "Yes")) ** 2 for item in scored])
        for scored in (items, all_items(api, f"/metrics/{alone['id']}/scores"))
    ]
    brier, oracle = comparison["brier"], ttest_rel(*errors).confidence_interval()
    assert brier["difference"] == pytest.approx(np.mean(errors[0] - errors[1]))
    # Skewed differences get fewer degrees of freedom than the t-test's, and so a wider interval.
    assert 1 <= np.ptp(brier["interval"]) / np.ptp(oracle) < 1.1
    assert (brier["direction"], comparison["fpr"]["verdict"]) == ("minimize", None)

    mirrored = report_of(api, weak_model, new_rows, against=model_id)["comparison"]
    assert mirrored["brier"]["interval"] == pytest.approx([-end for end in brier["interval"][::-1]])
    verdicts = [each["roc_auc"]["verdict"] for each in (comparison, mirrored)]
    assert verdicts == ["better", "worse"]


def test_a_what_if_moves_only_the_first_models_threshold(api, model_id, new_rows):
    report = report_of(api, model_id, new_rows, against=model_id)
    assert {each["difference"] for each in report["comparison"].values()} == {0}
    assert ok(api.get(f"/metrics/{report['id']}?beta=1")) == report
    recall = ok(api.get(f"/metrics/{report['id']}?threshold=0"))["comparison"]["recall"]
    assert (recall["value"], recall["against"]) == (1, report["metrics"]["recall"])


def test_classes_and_amounts_are_compared(api, claims_model, new_rows):
    moods = [trained(api, target="mood", features=[name], **STUMP) for name in ("months", "plan")]
    report = report_of(api, moods[0], new_rows, against=moods[1])
    assert ok(api.get(f"/metrics/{report['id']}?beta=1")) == report
    alone = report_of(api, moods[1], new_rows)["metrics"]["log_loss"]
    assert report["comparison"]["log_loss"]["against"] == pytest.approx(alone)

    plain = CLAIMS | {"exposure": None, "features": ["age"], "objective": "squared"}
    other = trained(api, rows=POLICIES, **plain)
    report = report_of(api, claims_model, stored(api, POLICIES), against=other)
    assert report["comparison"]["deviance"]["verdict"] == "better"
    assert [each["code"] for each in report["warnings"]].count("training_dataset") == 2


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"target": "mood"}, "task"),
        ({"positive_class": "No"}, "positive class"),
        ({"rows": [row | {"left": row["left"] == "Yes"} for row in ROWS]}, "classes"),
    ],
)
def test_a_model_of_something_else_is_refused(api, model_id, new_rows, fields, cause):
    reply = post(api, model_id, new_rows, against=trained(api, **STUMP, **fields))
    assert f"has the {cause}" in error_detail(reply, 422, "models_not_comparable")


def test_the_second_model_needs_its_columns_and_is_kept_for_the_job(
    api, model_id, weak_model, new_rows
):
    narrow = stored(api, [{name: row[name] for name in ("months", "plan", "left")} for row in ROWS])
    reply = post(api, model_id, narrow, against=weak_model)
    assert error_detail(reply, 422, "missing_column").startswith("against: ")
    error_detail(post(api, model_id, new_rows, against="nothing"), 404, "model_not_found")
    blocker = submit(api, ENDLESS)
    try:
        job = ok(post(api, model_id, new_rows, wait=0, against=weak_model), 202)
        error_detail(api.delete(f"/models/{weak_model}"), 409, "model_in_use")
    finally:
        api.post(f"/jobs/{blocker}/cancel")
    assert finished(api, job["id"])["against_model_id"] == weak_model
