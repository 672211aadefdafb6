"""The pages for monitors, and those that rename, copy and compare a model."""

import json

import pytest
from playwright.sync_api import expect

from tests.api import NEW_ROWS, ROWS, as_csv, ok, trained
from tests.retraining.test_plan import TREE, cases
from tests.service.web.browsing import (
    HOLDOUT,
    arrive,
    choose_file,
    heading,
    pick,
    press,
    question_of,
)

MARKUP = "'\"><b id=injected>&amp;</b>"


@pytest.fixture(scope="module")
def model_id(api):
    """This module's own, since its tests monitor and rename it."""
    return trained(api, validation=HOLDOUT)


def verdict(page):
    return page.get_by_label("Verdict").locator(".lead")


def predict(api, model_id, rows):
    ok(api.post("/predict", json={"model_id": model_id, "rows": rows}))


def test_from_a_new_monitor_to_a_promoted_retraining(page, api):
    old_id = trained(api, request=TREE, rows=cases(0, 200))
    ok(api.put("/aliases/followed", json={"model_id": old_id}))
    page.goto(f"/ui/models/{old_id}/monitor")
    page.get_by_label("Key column").fill("id")
    press(page, "Start the monitor")
    monitor_id = arrive(page, "monitors")
    expect(verdict(page)).to_contain_text("nothing to judge")
    press(page, "Retrain")
    expect(page.get_by_role("alert").filter(has_text="send outcomes first")).to_be_visible()

    changed = cases(200, 800, slope=-2)
    predict(api, "followed", changed)
    page.reload()
    expect(verdict(page)).to_contain_text("Nothing needs attention")
    choose_file(page, as_csv(changed))
    expect(page.locator("[data-receipt]")).to_contain_text("800 outcomes matched")
    press(page, "Update the page", "link")
    expect(verdict(page)).to_have_text("Needs attention: performance has dropped.")
    auc = ok(api.get(f"/monitors/{monitor_id}"))["metrics"]["roc_auc"]
    expect(page.get_by_role("row", name="ROC AUC")).to_contain_text(f"{auc:.3f}")
    for title in ("Mean score", "ROC AUC over time"):
        expect(heading(page, title)).to_be_visible()

    pick(page, "If the new model is clearly better", "Promote it as “followed”")
    press(page, "Retrain")
    assert arrive(page, "models") == ok(api.get("/aliases/followed"))["model_id"] != old_id
    expect(page.get_by_label("Retraining")).to_contain_text("was promoted as “followed”")
    expect(page.get_by_label("Comparison").get_by_role("row", name="ROC AUC")).to_contain_text(
        "Better"
    )

    press(page, "Back to the monitor", "link")
    expect(verdict(page)).to_contain_text("this model made no predictions")
    press(page, "Store it")
    assert ok(api.get(f"/datasets/{arrive(page, 'datasets')}"))["rows"] == 800
    page.goto(f"/ui/monitors/{monitor_id}")
    question_of(page, page.get_by_role("button", name="Delete this monitor"), accept=True)
    page.wait_for_url("**/ui/monitors")
    assert api.get(f"/monitors/{monitor_id}").status_code == 404


def test_a_drifted_regression_keeps_text_as_text_and_fits_a_phone(page, api):
    def rows(source, unit):
        return [
            {MARKUP: unit * (row["months"] or 1), MARKUP + "y": row["spend"], MARKUP + "id": n}
            for n, row in enumerate(source)
        ]

    request = {"target": MARKUP + "y", "features": [MARKUP], "algorithm": "decision_tree"}
    model_id = trained(api, request=request, rows=rows(ROWS, 1), validation=HOLDOUT, name=MARKUP)
    body = {"model_id": model_id, "key": MARKUP + "id", "name": MARKUP}
    monitor_id = ok(api.post("/monitors", json=body), 201)["id"]
    predict(api, model_id, rows(NEW_ROWS, 1000))
    ok(api.post(f"/monitors/{monitor_id}/outcomes", json={"rows": rows(NEW_ROWS, 1)}))
    page.set_viewport_size({"width": 360, "height": 700})

    for address in ("/ui/monitors", f"/ui/models/{model_id}/monitor", f"/ui/monitors/{monitor_id}"):
        page.goto(address)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("#injected").count() == 0, address
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, address
    expect(verdict(page)).to_contain_text(f"Needs attention: “{MARKUP}” has drifted")
    expect(heading(page, "RMSE over time")).to_be_visible()

    page.get_by_label("To (UTC)").fill("2001-01-01T00:00")
    press(page, "Show")
    expect(verdict(page)).to_contain_text("no predictions were logged in this period")


def test_a_scored_file_is_logged_unless_it_is_a_trial(page, api, model_id):
    monitor_id = ok(api.post("/monitors", json={"model_id": model_id}), 201)["id"]

    for choice, n_rows in (("No, this is a trial", 7), ("As predictions of this model", 5)):
        page.goto(f"/ui/models/{model_id}/score")
        pick(page, "Log the rows", choice)
        choose_file(page, as_csv(NEW_ROWS[:n_rows]))
        expect(page.get_by_role("link", name="Download the scored file")).to_be_visible()

    assert ok(api.get(f"/monitors/{monitor_id}"))["predictions"] == 5


def test_a_model_is_renamed_copied_and_compared_with_its_copy(page, api, model_id):
    page.goto(f"/ui/models/{model_id}/manage")
    ok(api.patch(f"/models/{model_id}", json={"notes": "Written meanwhile"}))
    page.get_by_label("Model's name").fill("Autumn")
    press(page, "Save")
    expect(page.get_by_role("heading", level=1)).to_contain_text("Autumn")
    expect(page.locator("[name=notes]")).to_have_value("Written meanwhile")

    page.wait_for_load_state()
    page.locator("[name='threshold.value']:enabled").fill("0.05")
    press(page, "Make the copy")
    page.wait_for_url(lambda url: model_id not in url)
    copy = ok(api.get(f"/models/{arrive(page, 'models')}"))
    assert (copy["copy_of"], copy["threshold"]) == (model_id, 0.05)

    page.goto(f"/ui/models/{copy['id']}/test")
    page.get_by_label("Compare it with").select_option(json.dumps(model_id))
    choose_file(page, as_csv(NEW_ROWS))
    expect(page.get_by_role("heading", name="Against Autumn")).to_be_visible()
