"""A later server may add fields, statuses, tasks, metrics and warnings."""

import pytest

from tests.api import ok
from woodlot_service.client import JobError


def test_new_fields_and_kinds_are_kept(relayed, relay, api, model_id):
    relay.faults = [later := {"kind": "distil", "priority": 3}]
    kept = relayed.job(model_id).model_dump(mode="json", exclude_unset=True)
    assert kept == ok(api.get(f"/jobs/{model_id}")) | later


def test_a_job_in_a_new_status_is_awaited_until_it_has_finished(relayed, relay, model_id):
    relay.faults = [{"status": "paused", "finished_at": None}]
    assert relayed.wait(model_id).status == "succeeded"
    relay.faults = [{"status": "expired"}]
    with pytest.raises(JobError, match="was expired"):
        relayed.wait(model_id)


def test_the_report_of_a_new_task_shows_its_metrics_and_warnings(woodlot, relay, model_id):
    warning = {"code": "short_lists", "message": "most lists are short", "severity": 2}
    later = {"task": "ranking", "metrics": {"hit_rate": 0.25}, "warnings": [warning]}
    relay.faults = [later]
    result = woodlot("metrics", model_id, WOODLOT_URL=relay.url)
    assert "Hit rate 0.250" in " ".join(result.stdout.split())
    assert result.stderr == "Warning: most lists are short [short_lists]\n"
