"""The commands for monitors, copies and comparisons. The manual's test runs a retraining."""

import json
import re

import pandas as pd
import pytest

from tests.api import NEW_ROWS, as_csv, trained


@pytest.fixture(scope="module")
def model_id(api):
    """This module's own, since its tests monitor and rename it."""
    return trained(api, notes="For Ann")


@pytest.fixture
def monitor_id(woodlot, model_id):
    created = woodlot("monitors", "create", model_id, "--key", "customer").stdout.strip()
    yield created
    woodlot("monitors", "delete", created)


@pytest.fixture
def new_table(tmp_path):
    path = tmp_path / "new.csv"
    path.write_bytes(as_csv(NEW_ROWS))
    return path


def test_a_monitor_reports_and_exports_what_was_scored(
    woodlot, model_id, monitor_id, new_table, tmp_path
):
    assert "nothing to judge" in woodlot("monitors", "show", monitor_id).stdout
    woodlot("predict", model_id, new_table, "--no-log")
    woodlot("predict", model_id, new_table)

    assert re.search("Matched +120", woodlot("monitors", "outcomes", monitor_id, new_table).stdout)

    report = json.loads(woodlot("monitors", "show", monitor_id, "--json").stdout)
    assert (report["predictions"], report["labelled"]) == (120, 120)
    shown = woodlot("monitors", "show", monitor_id, "--window", "1w").stdout
    assert shown.startswith("Nothing needs attention so far")
    assert re.search(rf"ROC AUC +{report['metrics']['roc_auc']:.3f}", shown)
    assert re.search(rf"{model_id} +120 +120", shown)
    assert monitor_id in woodlot("monitors").stdout
    woodlot("monitors", "dataset", monitor_id, "-o", tmp_path / "log.csv")
    assert list(pd.read_csv(tmp_path / "log.csv")["left"]) == [row["left"] for row in NEW_ROWS]


def test_a_check_is_silent_until_there_is_an_alert(woodlot, client, model_id, monitor_id):
    assert woodlot("monitors", "check", monitor_id).output == ""

    client.predict(model_id, [row | {"months": 1000 + n} for n, row in enumerate(NEW_ROWS)])

    assert "Needs attention: “months”" in woodlot("monitors", "check", monitor_id, code=4).stdout
    assert woodlot("monitors", "check", monitor_id, "--to", "2001-01-01").output == ""


def test_a_monitor_is_found_by_its_name_or_by_what_it_alone_follows(
    woodlot, client, model_id, monitor_id
):
    assert monitor_id in woodlot("monitors", "show", model_id).stdout
    second = client.create_monitor(model_id, name="Second")
    assert second.id in woodlot("monitors", "show", "Second").stdout
    assert second.id in woodlot("monitors", "show", model_id, code=2).stderr
    client.delete_monitor(second.id)


def test_a_regression_has_no_column_of_estimates(woodlot, api, client):
    model_id = trained(api, request={"target": "spend", "algorithm": "decision_tree"})
    monitor = client.create_monitor(model_id, key="customer")
    client.predict(model_id, NEW_ROWS)
    client.send_outcomes(monitor.id, NEW_ROWS)

    assert re.search(
        "95% interval +In training\\nRMSE", woodlot("monitors", "show", model_id).stdout
    )
    client.delete_monitor(monitor.id)


def test_a_model_is_renamed_and_its_notes_are_cleared(woodlot, client, model_id):
    woodlot("models", "update", model_id, code=2)
    woodlot("models", "update", model_id, "--name", "Autumn", "--notes", "")

    model = client.model(model_id)
    assert (model.name, model.notes) == ("Autumn", None)


def test_a_copy_meets_its_goal_and_is_compared(woodlot, client, model_id, new_table):
    copy_id = woodlot("models", "copy", model_id, "--threshold", "min_recall=0.95").stdout.strip()

    shown = woodlot("evaluate", copy_id, new_table, "--against", model_id).stdout

    assert client.metrics(copy_id).metrics["recall"] >= 0.95
    assert f"Against model {model_id}, on the same" in shown
    assert re.search(r"ROC AUC +(\S+) +\1 +0.000 ", shown)


def test_a_refused_evaluation_stores_no_table(woodlot, client, model_id, new_table):
    newest = next(client.datasets())

    woodlot("evaluate", model_id, new_table, "--against", "no-such-model", code=1)

    assert next(client.datasets()) == newest
