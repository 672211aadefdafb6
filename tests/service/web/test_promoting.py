"""A page names what it is about to switch or delete, and does nothing else."""

import lightgbm
import numpy as np
from playwright.sync_api import expect

from tests.api import CSV, NEW_ROWS, as_csv, ok, run_job, trained
from tests.service.web.browsing import HOLDOUT, heading, press, question_of

CHANGED = "has changed since this page was loaded"


def copy_of(api, model_id, name):
    archive = api.get(f"/models/{model_id}/download").content
    return ok(api.post("/models", params={"name": name}, content=archive), 201)["id"]


def promote(api, alias, *model_ids):
    return [ok(api.put(f"/aliases/{alias}", json={"model_id": each})) for each in model_ids][-1]


def test_a_lightgbm_model_is_imported_with_its_names(page, api, tmp_path):
    data = lightgbm.Dataset(np.arange(60.0)[:, None], np.arange(60) > 30)
    booster = lightgbm.train({"objective": "binary", "verbose": -1}, data, 2)
    booster.save_model(tmp_path / "model.txt")
    page.goto("/ui/models")
    page.get_by_text("Import a model").click()
    page.get_by_label("Model file").set_input_files(tmp_path / "model.txt")
    page.get_by_label("Column names").fill("months")
    page.get_by_label("Class labels").fill("No, Yes, Maybe")
    press(page, "Import")
    expect(page.get_by_text("but the model has 2 classes")).to_be_visible()
    page.get_by_label("Class labels").fill("No, Yes")
    press(page, "Import")
    expect(heading(page, "This model was imported, so it has no report")).to_be_visible()
    model = ok(api.get(f"/models/{page.url.rpartition('/')[2]}"))
    assert (model["positive_class"], list(model["importances"])) == ("Yes", ["months"])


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
        return promote(api, "stale", copy_of(api, model_id, "Stale"))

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


def test_promoting_names_the_model_that_it_replaces(page, api, model_id):
    promote(api, "taken", copy_of(api, model_id, "Incumbent"))
    page.goto(f"/ui/models/{model_id}/manage")
    note = page.get_by_text("“taken” now serves “Incumbent”")
    expect(note).to_be_hidden()
    page.get_by_label("Name to serve it under").fill("taken")
    expect(note).to_be_visible()

    unseen = promote(api, "made-since", copy_of(api, model_id, "Unseen"))
    page.get_by_label("Name to serve it under").fill("made-since")
    press(page, "Promote this model")
    expect(page.get_by_text(CHANGED)).to_be_visible()
    assert ok(api.get("/aliases/made-since")) == unseen


def test_a_rollback_goes_only_to_the_model_that_it_named(page, api, model_id):
    first, second, third = (copy_of(api, model_id, name) for name in ("One", "Two", "Three"))
    promote(api, "round-trip", first, second)
    page.goto("/ui/models")
    alias = promote(api, "round-trip", third, second)
    promoted = page.get_by_role("region", name="round-trip", exact=True)

    question = question_of(page, promoted.get_by_role("button", name="Roll back"), accept=True)
    assert question.startswith("Serve “One”")
    assert "in place of “Two”" in question
    expect(promoted.get_by_text(CHANGED)).to_be_visible()
    assert ok(api.get("/aliases/round-trip")) == alias

    api.delete(f"/models/{third}").raise_for_status()
    page.reload()
    press(promoted.get_by_role("row", name="One"), "Promote it again", "link")
    with page.expect_request(lambda request: request.method == "PUT") as sent:
        press(page, "Promote this model")
    assert sent.value.post_data_json["expected_model_id"] == second
    page.wait_for_url("**/ui/models")
    assert ok(api.get("/aliases/round-trip"))["model_id"] == first


def test_each_deletion_names_its_subject_and_can_be_declined(page, api, model_id):
    table = ok(api.post("/datasets?name=Doomed table", content=as_csv(NEW_ROWS)), 201)["id"]
    model = copy_of(api, model_id, "Doomed model")
    test = run_job(api, "/evaluations", model_id=model, dataset_id=table)["id"]
    promote(api, "doomed", model)
    alias = page.get_by_role("region", name="doomed", exact=True)
    deletions = [
        ("/ui/models", alias, "Remove", "/aliases/doomed", "“doomed”, which serves “Doomed model”"),
        (f"/ui/evaluations/{test}", page, "Delete", f"/metrics/{test}", "on “Doomed table”"),
        (f"/ui/models/{model}/manage", page, "Delete", f"/models/{model}", "“Doomed model”"),
        (f"/ui/datasets/{table}", page, "Delete", f"/datasets/{table}", "“Doomed table” (120 rows"),
    ]
    for address, part, label, resource, name in deletions:
        page.goto(address)
        button = part.get_by_role("button", name=label)
        assert name in question_of(page, button, accept=False)
        assert api.get(resource).status_code == 200
        with page.expect_navigation():
            question_of(page, button, accept=True)
        assert api.get(resource).status_code == 404


def test_the_longest_names_fit_a_phone(page, api, model_id):
    table = ok(api.post("/datasets", params={"name": "W" * 200}, content=CSV), 201)["id"]
    model, alias = trained(api, dataset_id=table, validation=HOLDOUT), "W" * 100
    promote(api, alias, copy_of(api, model, "M" * 200), model)
    page.set_viewport_size({"width": 375, "height": 700})
    too_wide = """() => [document.documentElement, ...document.querySelectorAll(".scroll")]
        .filter((part) => /^(Models|Models side by side|Jobs|Tables|null)$/.test(part.ariaLabel))
        .filter((part) => part.scrollWidth > part.clientWidth).map((part) => part.ariaLabel)"""

    addresses = ["/", "/ui/models", "/ui/jobs", "/ui/datasets", f"/ui/datasets/{table}"]
    addresses += [f"/ui/models/{model}{tab}" for tab in ("", "/score", f"/manage?alias={alias}")]
    for address in [*addresses, f"/ui/compare?id={model}&id={model_id}"]:
        page.goto(address)
        assert page.evaluate(too_wide) == [], address


def test_deleting_a_model_says_first_what_its_aliases_would_lose(page, api, model_id):
    oldest, before, served = (copy_of(api, model_id, name) for name in ("Old", "A & B", "New"))
    promote(api, "guard", oldest, before, served)
    button = page.get_by_role("button", name="Delete this model")
    losses = {
        before: "this model, and could no longer be rolled back.",
        oldest: "this model in 2 steps, and could no longer be rolled back that far.",
    }
    for model, loss in losses.items():
        page.goto(f"/ui/models/{model}/manage")
        question = question_of(page, button, accept=False)
        assert question.endswith(f"and its report? “guard” rolls back to {loss}")
        assert ("“A & B”" in question) == (model == before)

    page.goto(f"/ui/models/{served}/manage")
    expect(page.get_by_text("promoted as “guard”, so it cannot be deleted")).to_be_visible()
    expect(button).to_have_count(0)
