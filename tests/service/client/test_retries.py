from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.api import QUICK, ROWS, all_items
from tests.servers import TIMEOUT_SECONDS, Command, Server
from tests.service.client.relay import CUT, LOST
from woodlot_service.client import Client, RefusedError, UnreachableError


def test_a_training_whose_reply_is_lost_is_queued_once(relayed, relay, api, table):
    relay.faults = [LOST, (503, {}), CUT]
    job = relayed.train(table, name="sent four times", **QUICK)
    assert relay.requests[:4] == ["POST /train"] * 4
    named = [each["id"] for each in all_items(api, "/jobs") if each["name"] == "sent four times"]
    assert named == [job.id]
    assert relayed.dataset(job.dataset_id).rows == len(ROWS)


def test_an_upload_an_import_and_a_rollback_whose_replies_are_lost_happen_once(
    relayed, relay, client, model_id, table, tmp_path
):
    client.download_model(model_id, archive := tmp_path / "model.woodlot")
    relay.faults = [LOST, CUT, None, LOST, (504, {}), None, LOST, CUT]

    dataset = relayed.upload(table, name="sent thrice")
    imported = relayed.import_model(archive, name="sent thrice")
    for each in (model_id, imported.id, model_id):
        client.promote(each, "rolled")
    alias = relayed.rollback("rolled")

    assert len(relay.requests) == 9
    assert [each.id for each in client.datasets() if each.name == "sent thrice"] == [dataset.id]
    assert [each.id for each in client.models() if each.name == "sent thrice"] == [imported.id]
    assert alias.model_id == client.alias("rolled").model_id == imported.id
    client.delete_alias("rolled")


def test_what_changes_nothing_is_sent_again(relayed, relay, client, model_id, table, tmp_path):
    relay.faults = [LOST, None, CUT, None, LOST, None, CUT]
    assert relayed.model(model_id).id == model_id
    assert relayed.predict(model_id, table) == client.predict(model_id, table)
    assert len(relayed.promote(model_id, "retried").history) == 1
    client.delete_alias("retried")
    relayed.predict_to_file(model_id, table, tmp_path / "retried.csv")
    client.predict_to_file(model_id, table, tmp_path / "direct.csv")
    assert (tmp_path / "retried.csv").read_bytes() == (tmp_path / "direct.csv").read_bytes()
    assert len(relay.requests) == 8


@pytest.mark.parametrize("fault", [LOST, (504, {})])
def test_what_may_have_happened_is_not_sent_again(relayed, relay, fault):
    calls = [
        (partial(relayed.promote, "absent", expected_model_id="absent"), "absent"),
        (relayed.delete_model, "absent"),
    ]
    for method, argument in calls:
        relay.faults = [fault]
        with pytest.raises(UnreachableError, match=r"may have been carried out|504"):
            method(argument)
    assert len(relay.requests) == len(calls)


def test_pauses_grow_unless_the_server_names_one(relayed, relay, pauses, table):
    relay.faults = [(429, {}), (429, {}), (429, {"Retry-After": 7})]
    assert relayed.upload(table).rows == len(ROWS)
    assert pauses == [0.2, 0.4, 7]


def test_a_busy_server_is_waited_for_longer_than_a_failing_one(
    relayed, relay, pauses, model_id, table
):
    relay.faults = [(429, {"Retry-After": 1})] * 10 + [LOST] * 3
    assert len(relayed.predict(model_id, table).predictions) == len(ROWS)
    assert pauses[:10] == [1] * 10
    assert pauses[10:] == [0.2, 0.4, 0.8]


def test_waiting_for_a_busy_server_ends_after_two_minutes(relayed, relay, pauses, table):
    relay.faults = [(429, {"Retry-After": 30})] * 9
    with pytest.raises(UnreachableError, match="429"):
        relayed.upload(table)
    assert pauses == [30] * 4


def test_a_refusal_is_final(relayed, relay):
    with pytest.raises(RefusedError):
        relayed.job("absent")
    assert len(relay.requests) == 1


def test_a_download_that_keeps_failing_leaves_the_old_file(relayed, relay, model_id, tmp_path):
    (archive := tmp_path / "model.woodlot").write_text("old")
    relay.faults = [CUT] * 4
    with pytest.raises(UnreachableError, match="no whole reply"):
        relayed.download_model(model_id, archive)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("status", [200, 404])
def test_another_programs_reply_is_not_taken_for_ours(relayed, relay, status):
    relay.faults = [(status, {})]
    with pytest.raises(UnreachableError, match="not as Woodlot does"):
        relayed.job("any")


def test_waiting_gives_up_on_a_server_that_never_answered(vacant_url, pauses):
    with Client(vacant_url) as client, pytest.raises(UnreachableError, match="woodlot serve"):
        client.wait("any")
    assert len(pauses) == 3


def test_waiting_outlasts_lost_replies(relay, model_id):
    with Client(relay.url, retries=0) as client:
        client.job(model_id)
        relay.faults = [LOST, (503, {})]
        assert client.wait(model_id).status == "succeeded"
    assert len(relay.requests) == 4


@pytest.mark.slow
def test_waiting_outlasts_a_restart(tmp_path, table):
    with (
        Server(tmp_path / "data", workers=0) as first,
        Client(first.url, retries=0) as client,
        ThreadPoolExecutor() as pool,
    ):
        job = client.train(table, wait=False, **QUICK)
        waiting = pool.submit(client.wait, job.id, timeout=TIMEOUT_SECONDS)
        first.terminate()
        with Command(first.data_dir, "serve", f"--port={first.client.base_url.port}"):
            assert waiting.result(TIMEOUT_SECONDS).status == "succeeded"
