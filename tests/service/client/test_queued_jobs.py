"""A server with keys and no worker, where a job stays queued until it is cancelled."""

import json

import pytest

from tests.api import QUICK, ok
from tests.servers import Server
from woodlot_service.cli import jobs
from woodlot_service.client import Client, JobError


@pytest.fixture(scope="module")
def idle_server(tmp_path_factory):
    keys = "secret,scorer:predict"
    with Server(tmp_path_factory.mktemp("idle"), workers=0, api_keys=keys) as running:
        yield running


@pytest.fixture
def owner(idle_server):
    with Client(idle_server.url, "secret") as client:
        yield client


@pytest.fixture
def woodlot(woodlot, idle_server):
    def run(*arguments, key="secret", code=0):
        return woodlot(*arguments, code=code, WOODLOT_URL=idle_server.url, WOODLOT_API_KEY=key)

    return run


def test_a_command_does_what_its_key_allows(woodlot, owner, client, model_id, table, tmp_path):
    assert "WOODLOT_API_KEY" in woodlot("jobs", key=None, code=1).stderr
    client.download_model(model_id, archive := tmp_path / "model.woodlot")
    copy = owner.import_model(archive).id
    assert "probability_Yes" in woodlot("predict", copy, table, key="scorer").stdout
    assert "may predict, but" in woodlot("models", "show", copy, key="scorer", code=1).stderr
    assert copy in woodlot("models", "show", copy, "--api-key=secret", key="scorer").stdout


def test_waiting_times_out_and_sees_a_cancellation(owner, table):
    job = owner.train(table, wait=False, **QUICK)
    seen = []

    def cancel(state):
        seen.append(state.status)
        owner.cancel(state.id)

    with pytest.raises(TimeoutError, match=job.id):
        owner.wait(job.id, timeout=0)
    with pytest.raises(JobError, match="was cancelled") as caught:
        owner.wait(job.id, on_progress=cancel)
    assert seen == ["queued", "cancelled"]
    assert caught.value.code == owner.job(job.id).status == "cancelled"


def test_a_job_that_nobody_takes_is_explained(woodlot, owner, table, monkeypatch):
    job = owner.train(table, wait=False, **QUICK)
    hints = []

    def cancel_on_the_hint(message):
        hints.append(message)
        if "woodlot worker" in message:
            owner.cancel(job.id)

    monkeypatch.setattr(jobs, "_QUEUED_SECONDS", 0)
    monkeypatch.setattr(jobs, "tell", cancel_on_the_hint)
    assert "was cancelled" in woodlot("jobs", "wait", job.id, code=1).stderr
    assert "No worker has taken the job" in hints[1]


def test_jobs_are_listed_shown_and_cancelled(woodlot, idle_server, table):
    ids = [woodlot("train", table, "--target=left", "--no-wait").stdout.strip() for _ in range(3)]
    listing = woodlot("jobs", "--limit=2")
    assert [line.split()[0] for line in listing.stdout.splitlines()] == ["Id", ids[2], ids[1]]
    assert "--limit 0" in listing.stderr
    assert "cancelled" in woodlot("jobs", "cancel", ids[1]).stdout.split()
    shown = json.loads(woodlot("jobs", "show", ids[1], "--json").stdout)
    key = {"Authorization": "Bearer secret"}
    assert shown == ok(idle_server.client.get(f"/jobs/{ids[1]}", headers=key))
    assert json.loads(woodlot("jobs", "--status=cancelled", "--json").stdout)[0] == shown
