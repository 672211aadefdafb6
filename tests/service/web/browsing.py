"""Short ways to use the pages as a person does."""

import csv
import io
from pathlib import Path

HOLDOUT = {"method": "holdout"}


def _with_its_script(control):
    """A control is on a new page a moment before the script that gives it its behaviour."""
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


def download(page, link):
    with page.expect_download() as started:
        press(page, link, "link")
    return Path(started.value.path()).read_bytes()


def download_scored(page, link="Download the scored file", **dialect):
    text = download(page, link).decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(text), **dialect))
