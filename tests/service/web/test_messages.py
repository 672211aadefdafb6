"""The API's messages in the pages' words."""

import ast
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

import woodlot
import woodlot_service
from tests.api import ROWS, as_csv, ok, trained
from tests.service.web.browsing import pick, press, upload
from woodlot_service.web import rewording
from woodlot_service.web.forms import table_page_labels
from woodlot_service.web.messages import Controls, message_html

ON_TABLE = Controls(table_page_labels(has_source=True))
ID = "0123456789abcdef" * 2
BY_GROUP = (
    "Rows with the same 'target' are held out together; if you will score the same ones again, "
    "set 'validation.method' to 'kfold'."
)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        pytest.param(
            BY_GROUP,
            "Rows with the same 'target' are held out together; if you will score the same ones "
            "again, set “Validation” to “Cross-validation”.",
            id="field-and-choice",
        ),
        pytest.param(
            "candidates[1]: algorithm 'linear' cannot be constrained with 'monotone'; set "
            "'algorithm' to 'auto' or 'extreme_boosting'",
            "“Also try”: the learner “Linear model” cannot be constrained with “Directions”; "
            "untick it.",
            id="unconstrained-rival",
        ),
        pytest.param(
            "LinearRegressor minimises only squared error; for objective 'poisson', use the "
            "algorithm 'auto', 'extreme_boosting' or 'gradient_boosting'",
            "This learner minimises only squared error; for that “Loss to minimise”, set “Learner” "
            "to “Automatic” or “Extreme boosting” or “Gradient boosting”.",
            id="objective-of-another-learner",
        ),
        pytest.param(
            "column 'features' is text and was left out; name it in 'features' to use it",
            "Column 'features' is text and was left out; set “Types” to “Category” to use it.",
            id="column-called-features",
        ),
        pytest.param(
            "column 'weight' is in both 'target' and 'weight'; choose one",
            "Column 'weight' is chosen under both “Column to predict” and “Weight rows by”; "
            "choose one.",
            id="column-called-weight",
        ),
        pytest.param(
            "column 'time_limit' holds \"set 'task' `types` dataset\", 'kfold', not seen",
            "Column 'time_limit' holds \"set 'task' `types` dataset\", 'kfold', not seen.",
            id="cells-that-read-like-advice",
        ),
        pytest.param(
            "the shares are off; leave 'calibration' at 'auto' to correct them",
            "The shares are off.",
            id="field-on-no-form",
        ),
        pytest.param(
            "the job ran past WOODLOT_JOB_TIMEOUT (9 seconds); ask for a lower time_limit",
            "The job ran past the service's limit (9 seconds); ask for a lower "
            "“Time limit in seconds”.",
            id="setting",
        ),
        pytest.param(
            f"the model before, {ID}, was deleted; choose one with PUT instead",
            "The model before was deleted; promote another model instead.",
            id="method",
        ),
    ],
)
def test_the_apis_names_are_reworded_and_the_users_are_not(message, expected):
    assert message_html(message, ON_TABLE).striptags() == expected


def test_a_field_on_another_page_is_linked_and_one_on_no_page_is_not_mentioned():
    linked = message_html(BY_GROUP, Controls(ON_TABLE.labels, "/ui/datasets/t"))
    assert '<a href="/ui/datasets/t#field:validation.method">“Validation”</a> (on the' in linked
    assert (
        message_html(BY_GROUP).striptags() == "Rows with the same 'target' are held out together."
    )


def test_a_users_text_becomes_neither_markup_nor_a_link():
    cell = f"<b>[x](/ui/sign-out) `types` job {ID}"
    html = message_html(f"column {cell!r} holds <i>", ON_TABLE)
    assert "<" not in html
    assert html.unescape() == f"Column {cell!r} holds <i>."


def _advice_in(path):
    """A module's strings that tell the user what to do, with a number for each placeholder."""
    tree = ast.parse(path.read_text())
    docstrings = [node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)]
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant | ast.JoinedStr) and node not in docstrings:
            parts = node.values if isinstance(node, ast.JoinedStr) else [node]
            text = "".join(str(each.value) if type(each) is ast.Constant else "7" for each in parts)
            if isinstance(node, ast.JoinedStr):
                docstrings += parts
            if re.search(r"\b(set|name|list|lower|raise|leave|use|validate)\b", text):
                yield text


def test_no_advice_in_the_core_keeps_the_name_of_a_field_that_a_form_labels():
    names = [path for path in ON_TABLE.labels if "params." not in path]
    names += ["validation", "resampler", "threshold", "test_size", "folds", "kfold", "oob"]
    kept = re.compile(rf"['`]({'|'.join(map(re.escape, names))})['`]|WOODLOT_|\btime_limit")
    modules = sorted(Path(woodlot.__file__).parent.rglob("*.py"))
    advice = [text for path in modules for text in _advice_in(path) if kept.search(text)]

    assert len(advice) > 50
    worded = [message_html(text, ON_TABLE).striptags() for text in advice]
    assert [text for text in worded if kept.search(text)] == []


def test_each_phrase_that_a_rule_matches_is_still_in_some_message():
    paths = (p for each in (woodlot, woodlot_service) for p in Path(*each.__path__).rglob("*.py"))
    trees = (ast.parse(path.read_text()) for path in paths if path.name != "rewording.py")
    nodes = (node for tree in trees for node in ast.walk(tree))
    messages = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    patterns = "\n".join(pattern.pattern for pattern, _ in rewording._RULES)
    phrases = set(re.findall(r"(?<![\\\w])[A-Za-z]+(?: [A-Za-z]+)+", patterns))
    with_a_placeholder = {
        "but the task is regression",
        "the level of objective",
        "the power of objective",
        "may only GET",
    }

    assert len(phrases) > 50
    assert {phrase for phrase in phrases if phrase not in messages} == with_a_placeholder


def test_a_refusal_and_a_report_speak_of_the_forms_fields(page, api):
    rows = [{"features": row["customer"], "target": row["left"]} | row for row in ROWS]
    table = upload(page, as_csv(rows))
    pick(page, "Column to predict", "target")
    page.get_by_text("More options").click()
    page.locator("[name='validation.method']").select_option("oob")
    press(page, "Train")
    problem = page.get_by_role("alert").filter(has_text="“Out of bag”")
    expect(problem).to_contain_text("“Random forest”, “Extra trees”")
    expect(problem).to_contain_text("use “Cross-validation”.")

    model = trained(api, dataset_id=table, target="target", features=None, ignore=["left"])
    assert "name it in `features`" in ok(api.get(f"/models/{model}"))["warnings"][0]["message"]
    page.goto(f"/ui/models/{model}")
    warning = page.get_by_label("Warnings").get_by_role("listitem").first
    expect(warning).to_contain_text("Column 'features' looks like an identifier, with 300")
    expect(warning).to_contain_text("set “Types” (on the table's page) to “Category” to use it")
    warning.get_by_role("link").click()
    expect(page.get_by_role("heading", name="Types")).to_be_in_viewport()


def test_a_busy_service_is_worded_kindly(page, dataset_id):
    busy = {"code": "too_busy", "detail": "too many requests; see Retry-After"}
    reply = {"status": 429, "json": busy, "headers": {"Retry-After": "5"}}
    page.route("**/train", lambda route: route.fulfill(**reply))
    page.goto(f"/ui/datasets/{dataset_id}")
    pick(page, "Column to predict", "left")
    press(page, "Train")

    expect(page.get_by_text("please try again in about 5 seconds")).to_be_visible()
