"""One row is typed in, scored and explained."""

import re

import pytest
from playwright.sync_api import expect

from tests.api import COSTLY, POLICIES, as_csv, ok, trained
from tests.service.web.browsing import HOLDOUT, expect_problem_at, pick, press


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


def test_a_count_is_shown_with_its_range_its_rate_and_factors(page, api, claims_model):
    page.goto(f"/ui/models/{claims_model}/try")
    request = {"model_id": claims_model, "rows": POLICIES[:1], "explain": True, "interval": 0.9}
    reply = ok(api.post("/predict", json=request))
    (rate,), (upper,), (explanation,) = reply["rates"], reply["upper"], reply["explanations"]

    expect(page.locator("[data-certainty]")).to_contain_text(f"to {upper:.4g},")
    expect(page.locator("[data-scale]")).to_contain_text(
        re.compile(f"multiplies the rate.* {rate:.4g}")
    )
    factors = [f"\N{MULTIPLICATION SIGN}{each:.3g}" for each in explanation["factors"].values()]
    expect(page.locator("[data-reasons] .numeric")).to_have_text(factors)

    page.get_by_label("years").fill("")
    press(page, "Predict")
    expect_problem_at(page.get_by_label("years"), "exposure is empty")


def test_the_words_that_mattered_are_marked_in_the_text(page, reviews_model):
    page.goto(f"/ui/models/{reviews_model}/try")
    text = "The <b>lamp</b> came BROKEN + $5 (a|b),\nand the box was broken too"
    page.locator("textarea").fill(text)
    press(page, "Predict")

    expect(page.locator(".words blockquote")).to_have_text(text)
    expect(page.locator(".words b")).to_have_count(0)
    expect(page.locator(".words mark.raises:not(.faint)")).to_have_text(["BROKEN", "broken"])
    expect(page.locator(".words .tag").first).to_contain_text("BROKEN +")


def test_trying_a_row_says_when_class_costs_pick_the_label(page, api, dataset_id):
    page.goto(f"/ui/models/{trained(api, dataset_id=dataset_id, **COSTLY)}/try")
    expect(page.locator("[data-rule]")).to_contain_text("class costs")


def test_a_calibrated_model_shows_one_chance(page, api, dataset_id, model_id):
    balanced = trained(api, dataset_id=dataset_id, resampler="smote", validation=HOLDOUT)
    page.goto(f"/ui/models/{balanced}/try")
    expect(page.locator("[data-scale]")).to_contain_text("calibrated")
    expect(page.locator("[data-scale]")).not_to_contain_text("%")

    page.goto(f"/ui/models/{model_id}/try")
    expect(page.locator("[data-certainty]")).to_contain_text("%")
    chance = re.search(r"[\d.]+%", page.locator("[data-certainty]").inner_text())[0]
    expect(page.locator("[data-scale]")).to_contain_text(f"to {chance}")


@pytest.fixture(scope="module")
def units(api):
    """A table whose cells have units, decimal commas and time zones, and a model of it."""
    rows = [
        {
            "rate": f"{at % 40 + 1},5%",
            "price": f"{at % 7 * 30},125 €",
            "seen": f"2024-03-{at % 28 + 1:02} {at % 24:02}:00+09:00",
            "score": at % 40 * 3 + at % 7 * 50 + at % 24,
        }
        for at in range(200)
    ]
    table = ok(api.post("/datasets", content=as_csv(rows, delimiter=";")), 201)["id"]
    request = {"target": "score", "features": ["rate", "price", "seen"], "validation": HOLDOUT}
    return rows, trained(api, dataset_id=table, algorithm="linear", params={}, **request)


def expect_prediction_of_file(page, api, model, row):
    file = as_csv([row], delimiter=";")
    (value,) = ok(api.post("/predict", params={"model_id": model}, content=file))["predictions"]
    expect(page.locator("[data-prediction]")).to_have_text(f"{value:.4g}")


def test_units_are_shown_and_cells_are_read_as_in_a_file(page, api, units):
    rows, model = units
    page.goto(f"/ui/models/{model}/try?row=9")
    expect(page.get_by_label("rate (%)")).to_have_value("10,5%")
    expect_prediction_of_file(page, api, model, rows[9])

    page.get_by_label("price (€)").fill("99,50")
    page.get_by_label("rate (%)").fill("5%")
    press(page, "Predict")
    expect_prediction_of_file(page, api, model, rows[9] | {"price": "99,50 €", "rate": "5%"})

    page.get_by_label("rate (%)").fill("5")
    press(page, "Predict")
    expect_problem_at(page.get_by_label("rate (%)"), "write it as 25% or as 0.25")
    expect(page.locator("[data-prediction]")).to_be_hidden()


def test_a_warning_gives_no_advice_that_the_page_cannot_follow(page, model_id):
    page.goto(f"/ui/models/{model_id}/try")
    page.get_by_label("months").fill("1,234")
    press(page, "Predict")

    expect(page.locator("[data-warnings] li")).to_have_text(
        [
            "Column 'months' holds '1,234', which was read as 1234.",
            "Column 'months' holds 1234, far outside the range of training, so check its unit; "
            "training had 1 to 59.",
        ]
    )
