"""The pages in a real browser. What they show is checked against the API."""

import io

import pandas as pd
from playwright.sync_api import expect

from tests.api import COSTLY, CSV, ENDLESS, ROWS, as_csv, ok, submit, trained
from tests.service.web.browsing import (
    HOLDOUT,
    arrive,
    choose_file,
    download_scored,
    pick,
    press,
    upload,
)

CHARTS = ["ROC curve", "Precision and recall", "F-beta against threshold", "Reliability", "Lift"]


def heading(page, name):
    return page.get_by_role("heading", name=name, exact=True)


def expect_counts(page, report):
    counts = [f"{count:g}" for row in report["confusion_matrix"]["counts"] for count in row]
    expect(page.locator("#decision .confusion strong")).to_have_text(counts)


def test_from_a_file_to_a_scored_file_with_only_a_target(page, api):
    upload(page, CSV)
    expect(page.get_by_label("Warnings")).to_contain_text("'customer'")
    expect(page.get_by_label("Columns").get_by_role("row", name="months")).to_contain_text("12")
    pick(page, "Column to predict", "left")
    page.get_by_label("Use mood").uncheck()
    press(page, "Train")
    model_id = arrive(page, "models")

    model, report = ok(api.get(f"/models/{model_id}")), ok(api.get(f"/metrics/{model_id}"))
    assert set(model["importances"]) == {"months", "plan", "spend"}
    expect(page.locator(".tile strong").first).to_have_text(f"{report['metrics']['roc_auc']:.3f}")
    for title in [*CHARTS, "Confusion matrix", "Which columns matter", "A look inside"]:
        expect(heading(page, title)).to_be_visible()
    expect(page.get_by_label("What it chose").locator("tbody tr")).to_have_count(
        len(model["choices"])
    )

    press(page, "Score new rows", "link")
    choose_file(page, as_csv(ROWS[:20]))
    scored = download_scored(page)
    reply = ok(api.post("/predict", json={"model_id": model_id, "rows": ROWS[:20]}))
    assert [row["customer"] for row in scored] == [row["customer"] for row in ROWS[:20]]
    assert [row["prediction"] for row in scored] == reply["predictions"]
    assert [float(row["probability_Yes"]) for row in scored] == reply["scores"]

    with page.expect_download() as download:
        page.get_by_role("link", name="As an Excel workbook").click()
    assert download.value.suggested_filename.endswith(".xlsx")
    workbook = pd.read_excel(io.BytesIO(download.value.path().read_bytes()), engine="openpyxl")
    assert workbook["prediction"].tolist() == reply["predictions"]


def test_the_forms_options_reach_the_request(page, api, dataset_id):
    page.goto(f"/ui/datasets/{dataset_id}")
    pick(page, "Column to predict", "left")
    page.get_by_text("More options").click()
    learners = page.get_by_role("combobox", name="Learner").locator("option")
    assert learners.count() == len(ok(api.get("/algorithms"))["algorithms"])
    pick(page, "Learner", "Random forest")
    page.locator("summary:visible", has_text="Settings").click()
    page.locator("[name='params.n_estimators']:visible").fill("7")
    pick(page, "Resampler", "SMOTE")
    page.locator("[name='validation.method']").select_option("holdout")
    page.locator("[name='threshold.method']").select_option("youden")
    page.get_by_label("Without the resampler").check()
    press(page, "Train with these options")

    model_id = arrive(page, "models")
    report = ok(api.get(f"/metrics/{model_id}"))
    request = ok(api.get(f"/models/{model_id}"))["request"]
    assert (request["algorithm"], request["params"]["n_estimators"]) == ("random_forest", 7)
    assert request["threshold"]["method"] == "youden"
    assert report["validation"]["method"] == "holdout"
    expect(page.get_by_label("Leaderboard").locator("tbody tr")).to_have_count(2)
    expect(page.get_by_label("Leaderboard")).to_contain_text("with SMOTE")


def test_the_sliders_change_the_counts_by_keyboard(page, api, model_id):
    page.goto(f"/ui/models/{model_id}")
    own = ok(api.get(f"/metrics/{model_id}"))
    expect_counts(page, own)

    for key in ("Home", "PageUp", "PageUp"):
        page.get_by_role("slider", name="Threshold").press(key)
    page.get_by_label("Beta as a number").fill("2")

    moved = ok(api.get(f"/metrics/{model_id}?threshold=0.2&beta=2"))
    assert moved["confusion_matrix"] != own["confusion_matrix"]
    expect_counts(page, moved)
    expect(page.locator("[data-metric=f_beta]")).to_have_text(f"{moved['metrics']['f_beta']:.3f}")
    recall = f"{moved['metrics']['recall']:.1%}"
    expect(page.locator(".lead")).to_contain_text(f"threshold of 0.2, the model finds {recall}")
    expect(page.locator(".tile strong").nth(1)).to_have_text(recall)
    expect(page.get_by_label("Figures").get_by_role("row", name="Recall Of a")).to_contain_text(
        recall
    )
    printable = page.get_by_role("link", name="Printable report")
    assert printable.get_attribute("href").endswith("/report?threshold=0.2&beta=2")
    press(page, "Back to the model's own")
    expect_counts(page, own)


def test_one_row_is_scored_and_explained(page, api, model_id):
    page.goto(f"/ui/models/{model_id}/try")
    page.get_by_label("months").fill("2")
    pick(page, "plan", "basic")
    press(page, "Predict")

    row = {"months": 2, "plan": "basic"}
    reply = ok(api.post("/predict", json={"model_id": model_id, "rows": [row], "explain": True}))
    expect(page.locator("[data-certainty]")).to_contain_text(f"{reply['scores'][0]:.1%}")
    expect(page.locator("[data-prediction]")).to_have_text("Yes")
    pushes = reply["explanations"][0]["contributions"]
    strongest_first = sorted(pushes, key=lambda name: -abs(pushes[name]))
    expect(page.locator("[data-reasons] bdi")).to_have_text(strongest_first)


def test_models_are_compared_promoted_and_rolled_back(page, api, dataset_id):
    earlier, later = (
        trained(api, dataset_id=dataset_id, name=name, validation=HOLDOUT)
        for name in ("Earlier rival", "Later rival")
    )
    ok(api.put("/aliases/from-a-page", json={"model_id": earlier}))
    page.goto("/ui/models")
    page.get_by_label("Compare Earlier rival").check()
    page.get_by_label("Compare Later rival").check()
    press(page, "Compare")
    expect(heading(page, "ROC curve")).to_be_visible()
    page.get_by_label("Name to serve it under").fill("from-a-page")
    press(page, "Promote model 1")

    page.wait_for_url("**/ui/models")
    assert ok(api.get("/aliases/from-a-page"))["model_id"] == later
    page.once("dialog", lambda question: question.accept())
    promoted = page.get_by_role("region", name="from-a-page", exact=True)
    promoted.get_by_label("Note for the history").fill("Too many alerts")
    press(page, "Roll back to Earlier rival")
    expect(promoted.locator("header")).to_contain_text("Earlier rival")
    assert ok(api.get("/aliases/from-a-page"))["model_id"] == earlier
    promoted.get_by_text("History", exact=True).click()
    expect(promoted.get_by_role("row").nth(1)).to_contain_text("Too many alerts")


def test_an_incompatible_promotion_is_explained_and_can_be_confirmed(page, api, model_id):
    other = trained(api, positive_class="No", features=["plan", "spend"], validation=HOLDOUT)
    ok(api.put("/aliases/guarded", json={"model_id": model_id}))
    page.goto(f"/ui/models/{other}/manage")
    page.get_by_label("Name to serve it under").fill("guarded")
    page.get_by_label("Note for the history").fill("Callers are ready")
    press(page, "Promote this model")
    refusal = page.get_by_role("region", name="Not promoted")
    expect(refusal.get_by_role("listitem")).to_contain_text(["needs 'spend'", 'class "No"'])
    expect(refusal).not_to_contain_text("force")
    assert ok(api.get("/aliases/guarded"))["model_id"] == model_id

    press(page, "Promote anyway")
    page.wait_for_url("**/ui/models")
    latest = ok(api.get("/aliases/guarded"))["history"][0]
    assert (latest["model_id"], latest["note"]) == (other, "Callers are ready")


def test_a_stale_page_does_not_move_an_alias(page, api, model_id):
    def move():
        archive = api.get(f"/models/{model_id}/download").content
        copy = ok(api.post("/models?name=Stale", content=archive), 201)["id"]
        return ok(api.put("/aliases/stale", json={"model_id": copy}))

    move()
    page.goto(f"/ui/models/{model_id}/manage")
    alias = move()
    page.get_by_label("Name to serve it under").fill("stale")
    press(page, "Promote this model")
    expect(page.get_by_text("“stale” has changed since this page was loaded")).to_be_visible()
    assert ok(api.get("/aliases/stale")) == alias

    page.goto("/ui/models")
    alias = move()
    page.once("dialog", lambda question: question.accept())
    press(page, "Roll back to Stale")
    expect(page.get_by_text("“stale” has changed since this page was loaded")).to_be_visible()
    assert ok(api.get("/aliases/stale")) == alias

    api.delete(f"/models/{alias['previous_model_id']}").raise_for_status()
    page.reload()
    promoted = page.get_by_role("region", name="stale", exact=True)
    expect(promoted).to_contain_text("The model before was deleted")
    expect(promoted.get_by_role("button")).to_have_text(["Remove"])


def test_trying_a_row_says_when_class_costs_pick_the_label(page, api, dataset_id):
    page.goto(f"/ui/models/{trained(api, dataset_id=dataset_id, **COSTLY)}/try")
    expect(page.locator("[data-rule]")).to_contain_text("class costs")


def test_a_refusal_shows_beside_its_form(page, model_id):
    page.goto("/")
    choose_file(page, b"a,b\n1,2\n3,4,5\n6,7\n")
    expect(page.get_by_role("alert")).to_contain_text("line 3", ignore_case=True)
    expect(page.get_by_role("alert")).to_contain_text("set “Delimiter” or “Header row”")

    page.goto(f"/ui/models/{model_id}/score")
    choose_file(page, b"months,other\n1,2\n3,4\n")
    expect(page.get_by_role("alert")).to_contain_text("plan")

    assert page.goto("/ui/models/gone").status == 404
    expect(heading(page, "There is nothing here")).to_be_visible()


def test_a_file_is_read_again_with_other_options(page, api):
    first = upload(page, b"day,code\n01/02/2024,1\n03/04/2024,2\n")
    expect(page.get_by_label("Warnings")).to_contain_text("set “Day first” to true")
    page.get_by_text("Something misread? Change").click()
    pick(page, "Day first", "True: 01/02 is 1 February")
    press(page, "Read it again")

    page.wait_for_url(lambda url: first not in url)
    expect(page.get_by_label("First rows")).to_contain_text("2024-04-03")
    assert api.get(f"/datasets/{first}").status_code == 404


def test_a_users_text_stays_text(page, api):
    markup = "'\"><b id=injected>&amp;</b>"
    rows = [
        {markup: markup + row["plan"], markup + "y": markup + row["left"], "n": row["months"]}
        for row in ROWS
    ]
    dataset_id = upload(page, as_csv(rows), "<b id=injected>.csv")
    pick(page, "Column to predict", markup + "y")
    page.get_by_text("More options").click()
    pick(page, "Learner", "Decision tree")
    pick(page, "Break the report down by", markup)
    press(page, "Train")
    model_id = arrive(page, "models")

    model = f"/ui/models/{model_id}"
    for address in ("/", f"/ui/datasets/{dataset_id}", model, f"/metrics/{model_id}/report"):
        page.goto(address)
        expect(page.locator("main")).to_contain_text(markup)
        assert page.locator("#injected").count() == 0
    page.goto(f"{model}/try")
    expect(page.locator("[data-reasons]")).to_contain_text(markup)
    assert page.locator("#injected").count() == 0


def test_every_page_fits_a_phone_and_names_its_controls(page, dataset_id, models):
    addresses = ["/", "/ui/datasets", "/ui/models", "/ui/jobs", f"/ui/datasets/{dataset_id}"]
    addresses += [f"/ui/models/{each}" for each in models.values()]
    addresses += [
        f"/ui/models/{models['mood']}/{tab}" for tab in ("try", "score", "test", "manage")
    ]
    addresses += ["/ui/compare?id={left}&id={spend}".format(**models)]
    unnamed = """() => [...document.querySelectorAll("input:not([type=hidden]), select")]
        .filter((field) => !field.labels.length && !field.ariaLabel).length"""
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")

    for address in addresses:
        assert page.goto(address).status == 200, address
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, address
        assert page.evaluate(unnamed) == 0, address
    background = "getComputedStyle(document.body).backgroundColor"
    dark = page.evaluate(background)
    page.emulate_media(color_scheme="light")
    assert page.evaluate(background) != dark


def test_the_report_file_needs_nothing_else(page, api, model_id):
    page.goto(f"/metrics/{model_id}/report?threshold=0.2")

    expect_counts(page, ok(api.get(f"/metrics/{model_id}?threshold=0.2")))
    for title in CHARTS:
        expect(heading(page, title)).to_be_visible()
    assert page.locator("script, link, img, button, input").count() == 0
    assert page.evaluate("performance.getEntriesByType('resource').length") == 0


# Last, since a worker takes some seconds to recover from a cancellation.
def test_progress_is_live_and_a_job_can_be_cancelled(page, api):
    job_id = submit(api, ENDLESS)
    try:
        page.goto(f"/ui/jobs/{job_id}")
        expect(page.locator("[data-stage]")).to_contain_text("fold", ignore_case=True)
        press(page, "Cancel")
        expect(page.get_by_role("heading", level=1)).to_contain_text("was cancelled")
        assert ok(api.get(f"/jobs/{job_id}"))["status"] == "cancelled"
    finally:
        api.post(f"/jobs/{job_id}/cancel")


def test_the_apis_page_sends_a_request_and_needs_no_other_host(page):
    page.goto("/docs")
    page.get_by_text("/algorithms", exact=True).first.click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()

    expect(page.locator(".live-responses-table")).to_contain_text("random_forest")
