"""The pages in a real browser. What they show is checked against the API."""

import io

import pandas as pd
from playwright.sync_api import expect

from tests.api import CSV, ENDLESS, ROWS, as_csv, ok, submit
from tests.service.web.browsing import (
    arrive,
    choose_file,
    download_scored,
    expect_counts,
    heading,
    pick,
    press,
    upload,
)

CHARTS = ["ROC curve", "Precision and recall", "F-beta against threshold", "Reliability", "Lift"]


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
    expect(page.get_by_label("Metrics").get_by_role("row", name="Recall Of a")).to_contain_text(
        recall
    )
    printable = page.get_by_role("link", name="Printable report")
    assert printable.get_attribute("href").endswith("/report?threshold=0.2&beta=2")
    press(page, "Back to the model's own")
    expect_counts(page, own)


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
        f"/ui/models/{models['left' if tab == 'manage' else 'mood']}/{tab}"
        for tab in ("try", "score", "test", "monitor", "manage")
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
