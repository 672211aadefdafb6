"""The lists tell their rows apart, and follow the jobs."""

import io
import re

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.api import CSV, ENDLESS, ROWS, ok, submit, trained
from tests.service.web.browsing import HOLDOUT

TIME = re.compile(r"\d:\d\d:\d\d")


@pytest.fixture(scope="module")
def sheets(api):
    """Two sheets of one workbook, each with a model of another learner."""
    file = io.BytesIO()
    with pd.ExcelWriter(file) as workbook:
        for name, rows in (("North", ROWS[:150]), ("South", ROWS[150:])):
            pd.DataFrame(rows).to_excel(workbook, sheet_name=name, index=False)
    models = {}
    for sheet, learner in (("North", "decision_tree"), ("South", "linear")):
        options = {"name": "regions.xlsx", "sheet": sheet}
        table = ok(api.post("/datasets", params=options, content=file.getvalue()), 201)["id"]
        models[sheet] = trained(
            api, dataset_id=table, algorithm=learner, params={}, validation=HOLDOUT
        )
    return models


@pytest.mark.parametrize("width", [1280, 375])
def test_rows_of_one_name_show_their_sheet_learner_score_and_time(page, api, sheets, width):
    page.set_viewport_size({"width": width, "height": 700})
    learners = {"North": "Decision tree", "South": "Linear model"}
    for address in ("/ui/models", "/ui/jobs", "/ui/datasets"):
        page.goto(address)
        for sheet, model in sheets.items():
            row = page.get_by_role("row").filter(has_text="regions.xlsx").filter(has_text=sheet)
            text = row.inner_text()
            assert TIME.search(text), address
            if address != "/ui/datasets":
                assert learners[sheet] in text
                assert f"{ok(api.get(f'/metrics/{model}'))['metrics']['roc_auc']:.3f}" in text

    page.goto(f"/ui/models/{sheets['North']}/score")
    choices = page.get_by_role("option", name="regions.xlsx")
    expect(choices).to_contain_text(["sheet “South”", "sheet “North”"])


def test_the_jobs_list_is_live_and_a_refusal_links_to_the_job_in_the_way(page, api, sheets):
    table = ok(api.get(f"/models/{sheets['North']}"))["dataset_id"]
    page.goto("/ui/jobs")
    validation = {"method": "kfold", "folds": 20, "repeats": 100}
    job_id = submit(api, ENDLESS, dataset_id=table, name="Long haul", validation=validation)
    try:
        row = page.get_by_role("row", name="Long haul")
        expect(row).to_contain_text("Running")

        page.goto(f"/ui/datasets/{table}")
        page.once("dialog", lambda question: question.accept())
        page.get_by_role("button", name="Delete").click()
        problem = page.get_by_role("alert").filter(has_text="uses this table")
        expect(problem).not_to_contain_text(job_id)
        problem.get_by_role("link", name="job “Long haul”").click()
        page.wait_for_url(f"**/ui/jobs/{job_id}")

        page.goto("/")
        expect(row).to_contain_text("Running")
    finally:
        api.post(f"/jobs/{job_id}/cancel")
    expect(row).to_be_hidden()


def test_unnamed_models_and_copies_of_a_table_are_told_apart(page, api, model_id):
    archive = api.get(f"/models/{model_id}/download").content
    imported = [ok(api.post("/models", content=archive), 201)["id"] for _ in range(2)]
    copies = [ok(api.post("/datasets?name=twin.csv", content=CSV), 201)["id"] for _ in range(2)]

    page.goto("/ui/models")
    for id in imported:
        expect(page.get_by_role("link", name=f"Untitled #{id[:6]}")).to_be_visible()
    for address, role in (("/ui/datasets", "row"), (f"/ui/models/{model_id}/score", "option")):
        page.goto(address)
        twins = page.get_by_role(role, name="twin.csv")
        expect(twins).to_contain_text([f"#{id[:6]}" for id in reversed(copies)])
