"""Short ways to use the pages as a person does."""

import csv
import io
from pathlib import Path

from playwright.sync_api import expect

HOLDOUT = {"method": "holdout"}


def _with_its_script(control):
    """A new page shows its controls briefly before their script has run."""
    control.wait_for(state="attached")
    control.page.wait_for_load_state()
    return control


def choose_file(page, content, name="customers.csv"):
    file = {"name": name, "mimeType": "text/csv", "buffer": content}
    _with_its_script(page.locator("input[type=file]")).set_input_files(file)


def upload(page, content, name="customers.csv"):
    page.goto("/")
    choose_file(page, content, name)
    return arrive(page, "datasets")


def arrive(page, kind):
    """Wait for the page of a dataset, a job or a model, and return its id."""
    page.wait_for_url(f"**/ui/{kind}/*")
    return page.url.rpartition("/")[2]


def press(page, name, role="button"):
    _with_its_script(page.get_by_role(role, name=name, exact=True)).click()


def pick(page, name, label):
    page.get_by_role("combobox", name=name, exact=True).select_option(label=label)


def heading(page, name):
    return page.get_by_role("heading", name=name, exact=True)


def expect_counts(page, report):
    counts = [f"{count:g}" for row in report["confusion_matrix"]["counts"] for count in row]
    expect(page.locator("#decision .confusion strong")).to_have_text(counts)


def expect_problem_at(field, text):
    """The field is marked, and its message is beside it and in view."""
    expect(field).to_have_attribute("aria-invalid", "true")
    problem = field.page.locator(f"#{field.get_attribute('aria-describedby')}")
    expect(problem).to_contain_text(text)
    expect(problem).to_be_in_viewport(ratio=0.99)
    expect(field).to_be_in_viewport()


def question_of(page, button, *, accept):
    """Press a button that asks first, and return its question."""
    questions = []

    def answer(dialog):
        questions.append(dialog.message)
        dialog.accept() if accept else dialog.dismiss()

    page.once("dialog", answer)
    with page.expect_event("dialog"):
        _with_its_script(button).click()
    return questions[0]


def download(page, link):
    with page.expect_download() as started:
        press(page, link, "link")
    return Path(started.value.path()).read_bytes()


def download_scored(page, link="Download the scored file", **dialect):
    text = download(page, link).decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(text), **dialect))
