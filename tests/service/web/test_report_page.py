"""A report says how its model was trained, and keeps a what-if threshold."""

from datetime import date, timedelta

import pytest
from playwright.sync_api import expect

from tests.api import ROWS, as_csv, ok, trained
from tests.service.web.browsing import HOLDOUT, choose_file, expect_counts, expect_problem_at, press


def test_the_page_the_file_and_compare_say_what_was_asked_for_and_decided(page, api, model_id):
    rows = [
        row | {"when": date(2024, 1, 1) + timedelta(at), "size": 1 + at % 3}
        for at, row in enumerate(ROWS)
    ]
    model = trained(
        api,
        dataset_id=ok(api.post("/datasets", content=as_csv(rows)), 201)["id"],
        features=None,
        ignore=["mood", "when"],
        weight="size",
        algorithm="extreme_boosting",
        params={
            "n_estimators": 15,
            "monotone_constraints": {"months": -1},
            "class_weight": {"Yes": 2},
        },
        resampler={"name": "smote", "params": {"k_neighbors": 3}},
        validation={"method": "time", "column": "when"},
        threshold={"method": "min_recall", "value": 0.9},
        time_limit=120,
    )
    recall = ok(api.get(f"/metrics/{model}"))["metrics"]["recall"]
    statements = [
        "to find at least 90% of the rows that are “Yes”",
        f"On the latest 60 rows by “when”, it found {recall:.1%}.",
        "The threshold was chosen on those same rows, so new rows may do worse: leave a margin.",
        "The request asked for this method.",
        "The chance of “Yes” may only fall as “months” rises.",
        "n_estimators = 15 (the number of boosting rounds).",
        "Rows are weighted by “size”",
        "a row that is “Yes” weighs 2.",
        "SMOTE, on the training rows only.",
        "k_neighbors = 3 (",
        "calibrated on held-out rows, with a sigmoid",
        "120 seconds, which was enough.",
        "“mood”, “when”: left out on request.",
        "“customer”: read as an ID or free text.",
        "“size”: holds the weights.",
    ]
    # A what-if must not change what the model's own threshold is said to have achieved.
    addresses = [f"/ui/models/{model}?threshold=0.999", f"/metrics/{model}/report"]
    for address in [*addresses, f"/ui/compare?id={model}&id={model_id}"]:
        page.goto(address)
        text = page.locator("main").inner_text()
        assert [each for each in statements if each not in text] == [], address
        # Only the file's full request lists the parameters that were left at their defaults.
        summary, _, request = text.partition("Every default and automatic choice is filled in.")
        assert "learning_rate" not in summary
        assert ("learning_rate" in request) == address.endswith("/report")


@pytest.mark.parametrize(
    ("goal", "result"),
    [
        ({"method": "alert_rate", "value": 0.2}, "it flagged {flagged:.1%}."),
        ({"method": "min_precision", "value": 0.8}, "{precision:.1%} of its flags were right."),
        ({"method": "cost", "false_positive": 1, "false_negative": 4}, "its mistakes cost {cost}."),
    ],
    ids=["alert_rate", "min_precision", "cost"],
)
def test_each_goal_is_given_its_own_result(api, dataset_id, goal, result):
    model = trained(api, dataset_id=dataset_id, threshold=goal, validation=HOLDOUT)
    (_, alarms), (missed, found) = ok(api.get(f"/metrics/{model}"))["confusion_matrix"]["counts"]
    flags = found + alarms

    expected = result.format(flagged=flags / 60, precision=found / flags, cost=alarms + 4 * missed)
    assert f"On 60 held-out rows, {expected}" in api.get(f"/ui/models/{model}").text


def test_a_threshold_is_kept_across_tabs_and_on_the_way_back(page, api, model_id):
    moved = ok(api.get(f"/metrics/{model_id}?threshold=0.15"))
    page.goto(f"/ui/models/{model_id}")
    page.get_by_label("Threshold as a number").fill("0.15")
    expect_counts(page, moved)

    press(page, "Try a row", "link")
    expect(page.locator("[data-certainty]")).to_contain_text("flagged from 15.0% up")
    page.go_back()
    expect_counts(page, moved)
    for tab in ("Manage", "Test", "Score a file"):
        press(page, tab, "link")
    expect(page.get_by_label("Threshold")).to_have_value("0.15")
    press(page, "Report", "link")
    expect(page.get_by_label("Threshold as a number")).to_have_value("0.15")
    expect_counts(page, moved)

    press(page, "Back to the model's own")
    own = ok(api.get(f"/metrics/{model_id}"))
    expect_counts(page, own)
    expect(page.get_by_label("Threshold as a number")).to_have_value(f"{own['threshold']:.4g}")


def test_a_threshold_out_of_range_is_an_error_and_changes_no_count(page, api, model_id):
    page.goto(f"/ui/models/{model_id}?threshold=0.3")
    box = page.get_by_label("Threshold as a number")
    box.press("ControlOrMeta+a")
    box.press("1")
    expect_counts(page, ok(api.get(f"/metrics/{model_id}?threshold=1")))
    box.press("5")

    expect_problem_at(box, "must be a number from 0 to 1")
    expect_counts(page, ok(api.get(f"/metrics/{model_id}?threshold=0.3")))
    box.fill("0.15")
    expect(box).not_to_have_attribute("aria-invalid", "true")

    page.goto(f"/ui/models/{model_id}/score")
    page.get_by_label("Threshold").fill("15")
    choose_file(page, as_csv(ROWS[:5]))
    expect_problem_at(page.get_by_label("Threshold"), "less than or equal to 1")


@pytest.mark.parametrize(
    ("first", "lack"),
    [
        ("a", "which its earlier (training) rows lacked"),
        ("c", "against only 5.0% of its earlier (training) rows"),
    ],
    ids=["unseen", "scarce"],
)
def test_the_headline_shows_a_fold_that_failed_and_why(page, api, first, lack):
    kinds = [first, "b"] + ["a", "b"] * 9 + ["c", "c", "c", "a"] * 5 + ["a", "b", "c", "c"] * 10
    rows = [{"day": at, "size": ord(kind), "kind": kind} for at, kind in enumerate(kinds)]
    model = trained(
        api,
        rows=rows,
        target="kind",
        features=["size"],
        algorithm="decision_tree",
        params={"min_samples_leaf": 3},
        validation={"method": "time", "column": "day", "folds": 3},
    )
    baseline = ok(api.get(f"/metrics/{model}"))["baseline"]["metrics"]["accuracy"]
    for address in (f"/ui/models/{model}", f"/metrics/{model}/report"):
        page.goto(address)
        expect(page.locator(".lead")).to_have_text(
            "The model gets 75.0% of the rows right. Over 3 folds, accuracy ranges from 25.0% to "
            f"100.0%. In the lowest fold, 75.0% of the rows are “c”, {lack}. Always naming the "
            f"commonest value of the earlier (training) rows gets {baseline:.1%}."
        )
        marked = page.locator(".tile", has_text="Averaged within folds").get_by_role("heading")
        expect(marked).to_have_text(["Balanced accuracy", "ROC AUC"])
        expect(page.get_by_text("can differ from the mean of these recalls")).to_be_visible()


def test_the_range_over_folds_follows_a_what_if_and_a_holdout_has_none(page, api, model_id, models):
    folds = ok(api.get(f"/metrics/{model_id}?threshold=0.7"))["per_fold"]
    recalls = [fold["metrics"]["recall"] for fold in folds]
    page.goto(f"/ui/models/{model_id}")
    page.get_by_label("Threshold as a number").fill("0.7")
    expect(page.locator(".lead")).to_contain_text(
        f"Over 5 folds, recall ranges from {min(recalls):.1%} to {max(recalls):.1%}, and precision"
    )
    expect(page.get_by_text("within folds")).to_have_count(0)

    page.goto(f"/ui/models/{models['spend']}")
    expect(page.locator(".lead")).to_contain_text("on average. Always guessing the mean of the tra")


def test_a_threshold_that_was_given_is_not_said_to_be_chosen_on_the_rows(api, dataset_id):
    model = trained(api, dataset_id=dataset_id, threshold={"value": 0.3}, validation=HOLDOUT)
    text = api.get(f"/ui/models/{model}").text
    assert "The threshold was given in the request." in text
    assert "same rows" not in text


def test_a_forest_that_was_cut_short_shows_the_trees_that_it_has(api, dataset_id):
    params = {"n_estimators": 100_000}
    model = trained(api, dataset_id=dataset_id, params=params, time_limit=0.1, validation=HOLDOUT)
    n_trees = ok(api.get(f"/models/{model}"))["trees"]
    text = api.get(f"/ui/models/{model}").text
    assert f"It has {n_trees:,} tree" in text
    assert "n_estimators asked for 100,000. The time limit was reached." in text
    assert "n_estimators = " not in text
