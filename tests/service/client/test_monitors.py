"""The client's methods for monitors, copies and comparisons."""

from datetime import UTC, date, datetime, timedelta

import pandas as pd
import pytest

from tests.api import NEW_ROWS, trained
from woodlot_service.client import RefusedError


@pytest.fixture(scope="module")
def model_id(api):
    """This module's own, since its tests monitor and rename it."""
    return trained(api, name="Spring", notes="For Ann")


@pytest.fixture
def monitor(client, model_id):
    created = client.create_monitor(model_id, key="customer", keep_days=30)
    yield created
    client.delete_monitor(created.id)


def test_outcomes_label_the_logged_rows(client, model_id, monitor):
    reply = client.predict(model_id, NEW_ROWS)
    outcomes = pd.DataFrame(NEW_ROWS[:100])[["customer", "left"]]

    receipt = client.send_outcomes(monitor.id, outcomes)
    stranger = client.send_outcomes(monitor.id, [{"customer": "nobody", "left": "No"}])

    assert (receipt.matched, stranger.unmatched) == (100, 1)
    report = client.monitor(monitor.id)
    assert (report.predictions, report.labelled, report.alerts) == (120, 100, [])
    is_right = outcomes["left"] == reply.predictions[:100]
    assert report.metrics["accuracy"] == pytest.approx(is_right.mean())
    assert client.store_log(monitor.id, labelled_only=True).rows == 100
    assert monitor in client.monitors()

    client.predict(model_id, NEW_ROWS)
    for resent, n_labelled in ((True, 100), (False, 101)):
        client.send_outcomes(monitor.id, NEW_ROWS[:1], resent=resent)
        assert client.monitor(monitor.id).labelled == n_labelled


def test_a_period_is_given_as_dates_times_or_text(client, model_id, monitor):
    client.predict(model_id, NEW_ROWS[:3])
    soon = datetime.now(UTC) + timedelta(hours=1)

    assert client.monitor(monitor.id, start=date(2001, 1, 1), end=soon).predictions == 3
    assert client.monitor(monitor.id, start=soon).predictions == 0
    assert client.monitor(monitor.id, end="2001-01-01").predictions == 0


@pytest.mark.parametrize("as_table", [list, pd.DataFrame])
@pytest.mark.parametrize(("log", "n_logged"), [(None, 5), (True, 5), (False, 0)])
def test_a_scored_file_with_warnings_is_logged_at_most_once(
    client, model_id, monitor, tmp_path, as_table, log, n_logged
):
    rows = as_table([row | {"months": 10_000} for row in NEW_ROWS[:5]])

    warnings = client.predict_to_file(model_id, rows, tmp_path / "scored.csv", log=log)

    assert [warning.code for warning in warnings] == ["out_of_range"]
    assert client.monitor(monitor.id).predictions == n_logged


def test_an_update_changes_only_the_given_fields(client, model_id):
    renamed = client.update_model(model_id, name="Autumn")
    cleared = client.update_model(model_id, notes=None)

    assert (renamed.name, renamed.notes) == ("Autumn", "For Ann")
    assert (cleared.name, cleared.notes) == ("Autumn", None)


def test_a_copy_is_compared_with_its_original(client, model_id):
    copy = client.copy_model(model_id, 0.05, name="Eager")

    job = client.evaluate(copy.id, client.upload(NEW_ROWS).id, against=model_id)

    assert (copy.threshold, copy.copy_of, copy.name) == (0.05, model_id, "Eager")
    comparison = client.metrics(job.id).comparison
    assert comparison["roc_auc"].difference == 0
    assert comparison["recall"].difference > 0


def test_retraining_without_outcomes_is_refused(client, monitor):
    with pytest.raises(RefusedError) as refusal:
        client.retrain(monitor.id, start=date(2001, 1, 1))

    assert refusal.value.code == "too_few_labelled_rows"
