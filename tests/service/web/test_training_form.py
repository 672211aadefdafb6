"""The training form keeps what was entered, sends it once, and shows a fault at its field."""

import re

import pytest
from playwright.sync_api import expect

from tests.api import CSV, ENDLESS, ROWS, all_items, as_csv, ok, submit, trained
from tests.service.web.browsing import (
    HOLDOUT,
    arrive,
    choose_file,
    expect_problem_at,
    pick,
    press,
    upload,
)


def field(page, name):
    return page.locator(f"[name='{name}']:visible")


def open_form(page, dataset_id, learner="Decision tree"):
    page.goto(f"/ui/datasets/{dataset_id}")
    pick(page, "Column to predict", "left")
    page.get_by_text("More options").click()
    pick(page, "Learner", learner)


def jobs_of(api, dataset_id):
    return [job for job in all_items(api, "/jobs") if job["dataset_id"] == dataset_id]


def test_a_second_click_while_the_jobs_page_loads_trains_nothing(page, api):
    table = ok(api.post("/datasets", content=CSV), 201)["id"]
    open_form(page, table)
    # A navigation that ends in 204 leaves the form on the screen, as a slow one does.
    page.route("**/ui/jobs/*", lambda route: route.fulfill(status=204))
    sent = []
    page.route("**/train", lambda route: (sent.append(route.request), route.continue_()))
    with page.expect_response("**/ui/jobs/*"):
        page.get_by_role("button", name="Train", exact=True).dblclick()
    press(page, "Train")
    page.evaluate("fetch('/health')")  # Any request from the last click was sent before this one.

    assert len(sent) == len(jobs_of(api, table)) == 1


def test_trying_again_after_a_lost_reply_finds_the_same_job(page, api):
    table = ok(api.post("/datasets", content=CSV), 201)["id"]
    open_form(page, table)
    page.route("**/train", lambda route: (route.fetch(), route.fulfill(status=408)), times=1)
    press(page, "Train")
    expect(page.get_by_text("The service answered 408")).to_be_visible()
    press(page, "Train")

    model_id = arrive(page, "models")
    assert [job["id"] for job in jobs_of(api, table)] == [model_id]


@pytest.mark.parametrize(
    ("name", "value", "problem"),
    [
        ("threshold.value", "90", "“Value” should be less than or equal to 1 (got 90)."),
        ("threshold.value", "", "“Value” is required."),
        ("params.max_depth", "-3", "“max_depth” must be a whole number"),
        ("time_limit", "1,000", "“Time limit in seconds” should be a valid number"),
    ],
    ids=["range", "empty", "parameter", "doubtful-comma"],
)
def test_a_fault_is_in_view_at_its_field(page, dataset_id, name, value, problem):
    page.set_viewport_size({"width": 375, "height": 600})
    open_form(page, dataset_id)
    page.locator("summary:visible", has_text="Settings").click()
    field(page, "threshold.method").select_option("min_recall")
    field(page, "threshold.value").fill("0,9")
    field(page, name).fill(value)
    press(page, "Train with these options")

    expect_problem_at(field(page, name), problem)


def test_the_form_survives_other_targets_a_job_and_another_reading(page, api):
    first = upload(page, CSV)
    open_form(page, first, "RUSBoost")
    pick(page, "Value to look for", "No")
    pick(page, "Resampler", "SMOTE")
    field(page, "validation.method").select_option("holdout")
    field(page, "validation.test_size").fill("0.3")
    page.get_by_label("Use mood").uncheck()

    def expect_the_same_form():
        expect(field(page, "target")).to_have_value('"left"')
        expect(field(page, "positive_class")).to_have_value('"No"')
        expect(field(page, "algorithm")).to_have_value("rusboost")
        expect(field(page, "resampler.name")).to_have_value("smote")
        expect(field(page, "validation.test_size")).to_have_value("0.3")
        expect(page.get_by_label("Use mood")).not_to_be_checked()

    for target in ("mood", "spend", "left"):
        pick(page, "Column to predict", target)
    expect_the_same_form()

    job_id = submit(api, ENDLESS, dataset_id=first)
    ok(api.post(f"/jobs/{job_id}/cancel"))
    page.goto(f"/ui/jobs/{job_id}")
    press(page, "Back to the table", "link")
    expect_the_same_form()

    page.get_by_text("Something misread? Change").click()
    press(page, "Read it again")
    page.wait_for_url(lambda url: first not in url)
    expect_the_same_form()


def test_a_file_is_read_again_into_a_new_table_and_the_first_stays(page, api):
    first = upload(page, b"day,code\n01/02/2024,1\n03/04/2024,2\n")
    expect(page.get_by_label("Warnings")).to_contain_text("set “Day first” to true")
    press(page, "“Day first”", "link")
    expect(field(page, "day_first")).to_be_focused()
    pick(page, "Day first", "True: 01/02 is 1 February")
    press(page, "Read it again")

    page.wait_for_url(lambda url: first not in url)
    expect(page.get_by_label("First rows")).to_contain_text("2024-04-03")
    assert api.get(f"/datasets/{first}").status_code == 200


def test_the_advice_to_set_a_type_can_be_followed_before_there_is_a_table(page, api):
    mixed = b"price,size\n$5,1\n\xe2\x82\xac6,2\n$7,3\n"
    page.goto("/")
    choose_file(page, mixed)
    press(page, "“Types”", "link")
    page.get_by_label("Column's name").fill("price")
    page.get_by_label("Read it as").first.select_option("category")
    choose_file(page, mixed)

    assert ok(api.get(f"/datasets/{arrive(page, 'datasets')}"))["columns"][0]["type"] == "category"


def test_the_advice_to_use_a_key_can_be_followed_from_the_report(page, api):
    rows = [{"order_no": 1000 + at} | row for at, row in enumerate(ROWS)]
    open_form(page, upload(page, as_csv(rows)))
    press(page, "Train")
    first = arrive(page, "models")
    assert "order_no" not in ok(api.get(f"/models/{first}"))["importances"]

    press(page, "“Use keys too”", "link")
    expect(page.get_by_label("Use keys too")).to_be_focused()
    page.get_by_label("Use keys too").check()
    press(page, "Train with these options")
    assert "order_no" in ok(api.get(f"/models/{arrive(page, 'models')}"))["importances"]


@pytest.mark.parametrize(
    ("choices", "name", "problem"),
    [
        (
            {"target": "spend", "task": "One of several (multiclass)"},
            "task",
            r"^Column 'spend' has .* set “Kind of answer” to “A number \(regression\)”",
        ),
        (
            {"validation.method": "Cross-validation", "validation.folds": 900},
            "validation.folds",
            "lower “Folds”",
        ),
        (
            {"validation.method": "By time", "validation.folds": 900},
            "validation.folds",
            "ask for fewer “Folds”",
        ),
        (
            {"validation.method": "By time", "validation.column": "plan"},
            "validation.column",
            "its type is “Category”; .* choose another “Column”",
        ),
    ],
    ids=["task", "folds", "periods", "time-column"],
)
def test_a_refusal_marks_the_field_that_settles_it(page, dataset_id, choices, name, problem):
    open_form(page, dataset_id)
    for path, value in choices.items():
        if isinstance(value, int):
            field(page, path).fill(str(value))
        else:
            field(page, path).select_option(label=value)
    press(page, "Train with these options")

    expect_problem_at(field(page, name), re.compile(problem))


def test_a_refusal_about_no_field_is_in_view(page, dataset_id):
    page.set_viewport_size({"width": 1280, "height": 400})
    refusal = {"code": "disk_full", "detail": "the disk is full"}
    page.route("**/train", lambda route: route.fulfill(status=422, json=refusal))
    open_form(page, dataset_id)
    press(page, "Train with these options")

    expect(page.get_by_text("The disk is full.")).to_be_in_viewport(ratio=0.99)


def test_directions_and_orders_are_corrected_at_their_fields_and_kept_for_retraining(page, api):
    rows = [
        row | {"years": 1 + index % 3, "spend": abs(row["spend"])} for index, row in enumerate(ROWS)
    ]
    table = ok(api.post("/datasets", content=as_csv(rows)), 201)["id"]
    page.goto(f"/ui/datasets/{table}")
    pick(page, "Column to predict", "spend")
    for section in ("More options", "Choose directions", "Give orders"):
        page.get_by_text(section).click()
    field(page, "algorithm").select_option("decision_tree")
    field(page, "validation.method").select_option("holdout")
    field(page, "objective.name").select_option("tweedie")
    field(page, "objective.params.power").fill("3")
    pick(page, "Exposure", "years")
    pick(page, "Direction of plan", "Only down")
    field(page, "notes").fill("For <i>pricing</i>")
    order = page.get_by_label("Order of plan")

    def refused_at(control, problem):
        press(page, "Train with these options")
        expect_problem_at(control, problem)

    refused_at(field(page, "objective.params.power"), "“Tweedie power” must be above 1")
    field(page, "objective.params.power").fill("1,2")
    refused_at(field(page, "algorithm"), "set “Learner” to “Automatic” or")
    field(page, "algorithm").select_option("extreme_boosting")
    page.locator("summary:visible", has_text="Settings").click()
    field(page, "params.n_estimators").fill("5")
    refused_at(page.get_by_label("Direction of plan"), "give “Orders” for it")
    order.fill("pro\nbasic\n")
    refused_at(order, "holds 'plus', which its order omits")
    order.fill("pro\nplus\nbasic")
    press(page, "Train with these options")
    first = ok(api.get(f"/models/{arrive(page, 'models')}"))
    assert first["notes"] == "For <i>pricing</i>"
    assert first["request"]["objective"] == {"name": "tweedie", "params": {"power": 1.2}}
    assert [first["request"][name] for name in ("exposure", "monotone", "orders")] == [
        "years",
        {"plan": "decreasing"},
        {"plan": ["pro", "plus", "basic"]},
    ]

    page.evaluate("sessionStorage.clear()")
    page.goto(f"/ui/models/{first['id']}/manage")
    press(page, "Train another like it", "link")
    expect(order).to_have_value("pro\nplus\nbasic")
    press(page, "Train")
    second = ok(api.get(f"/models/{arrive(page, 'models')}"))
    assert (second["request"], second["notes"]) == (first["request"], first["notes"])


def test_retraining_keeps_settings_that_the_form_lacks(page, api, dataset_id):
    settings = {
        "seed": 7,
        "resampler": "smote",
        "threshold": {"beta": 2},
        "slices": ["plan", "mood"],
    }
    settings |= {"candidates": [{}, {"algorithm": "decision_tree"}], "validation": HOLDOUT}
    first = trained(api, dataset_id=dataset_id, **settings)
    page.goto(f"/ui/datasets/{dataset_id}?like={first}")
    expect(page.get_by_text("kept too: seed.")).to_be_visible()
    press(page, "Train")
    second = ok(api.get(f"/models/{arrive(page, 'models')}"))["request"]
    assert second | {"ignore": []} == ok(api.get(f"/models/{first}"))["request"]
