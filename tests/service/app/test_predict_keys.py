"""A key with the scope `predict` sees no training values."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.api import QUICK, ROWS, WANT_CSV, as_csv, ok, submit, trained
from tests.servers import Server, settings_of
from woodlot_service.jobs.queue import Failure, Queue
from woodlot_service.storage.database import Database

SECRET = "quixote"
"""Every training category contains this text, and no request does."""
TYPO = {"months": 3, "plan": "basic@quixot.example"}
ADMIN, CALLER = ({"authorization": f"Bearer {key}"} for key in ("admin", "caller"))
BROWSER = {"accept": "text/html", "upgrade-insecure-requests": "1"}


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    keys = "admin,caller:predict"
    with Server(tmp_path_factory.mktemp("keys"), workers=0, api_keys=keys) as running:
        running.client.headers.update(ADMIN)
        yield running
        assert "Traceback" not in running.log, running.log


@pytest.fixture(scope="module")
def secret_model(locked, api):
    rows = [row | {"plan": f"{row['plan']}@{SECRET}.example"} for row in ROWS]
    rows[1]["months"] = f"ask {SECRET}"  # A stray word becomes one of the column's parsing rules.
    archive = api.get(f"/models/{trained(api, rows=rows)}/download").content
    return ok(locked.client.post("/models", content=archive), 201)["id"]


@pytest.fixture(scope="module")
def failed_job(locked):
    job_id, settings = submit(locked.client, QUICK), settings_of(locked.data_dir)
    with closing(Database(settings)) as database:
        queue = Queue(database, settings)
        queue.fail(queue.claim(), Failure("unreadable_value", f"row 2 holds {SECRET!r}"))
    return job_id


def requests_about(model):
    """Every route that the key reaches, with rows that bring warnings and errors."""
    yield "GET", f"/models/{model}/effects?column=plan", {}
    for path in ("/models/{}", "/v2/models/{}", "/v2/models/{}/ready", "/ui/models/{}/try"):
        yield "GET", path.format(model), {}
    yield "GET", f"/v2/models/{model}/versions/{model}", {}
    tables = [
        [TYPO],
        [TYPO] * 30,
        [TYPO | {"plan": "BASIC"}, TYPO | {"plan": 1}, {"months": "1,234", "plan": None}],
        [TYPO | {"months": "ask"}],
        [{"month": 3, "plans": "basic"}],
    ]
    for rows in tables:
        for options in ({}, {"explain": True}, {"keep": "*"}, {"keep": "plans"}):
            query = {"model_id": model} | options
            yield "POST", "/predict", {"params": query, "json": {"rows": rows}}
            yield "POST", "/predict", {"params": query, "content": as_csv(rows)}
        yield "POST", "/predict", {"json": {"model_id": model, "rows": rows}}
        yield "POST", "/predict", {"data": {"model_id": model}, "files": {"file": as_csv(rows)}}
        yield "POST", f"/models/{model}/invocations", {"json": {"dataframe_records": rows}}
        yield "POST", f"/models/{model}/invocations", {"content": as_csv(rows)}
        tensor = {"datatype": "BYTES", "shape": [len(rows)]}
        inputs = [tensor | {"name": name, "data": [row[name] for row in rows]} for name in rows[0]]
        yield "POST", f"/v2/models/{model}/infer", {"json": {"inputs": inputs}}


def leaks_secret(reply):
    return SECRET in f"{reply.headers.multi_items()} {reply.text}".casefold()


def test_no_reply_holds_a_training_value(locked, secret_model, failed_job):
    client, statuses, shown_to_admin = locked.client, set(), set()
    for model in (secret_model, failed_job):
        for (method, path, sent), accepts in itertools.product(
            requests_about(model), ({}, WANT_CSV, BROWSER)
        ):
            reply = client.request(method, path, headers=CALLER | accepts, **sent)
            assert not leaks_secret(reply), (path, sent, reply.text)
            statuses.add(reply.status_code)
            if not accepts and leaks_secret(client.request(method, path, **sent)):
                shown_to_admin.add((model, path))
    assert statuses == {200, 400, 403, 409, 422}
    # The same requests do reveal the secret to an admin key, so the test is not vacuous.
    assert shown_to_admin >= {
        (secret_model, "/predict"),
        (secret_model, f"/models/{secret_model}"),
        (failed_job, "/predict"),
        (failed_job, f"/v2/models/{failed_job}/infer"),
        (failed_job, f"/models/{failed_job}/invocations"),
    }


def test_requests_that_are_scored_together_each_get_their_own_keys_warning(locked, secret_model):
    def warning(key):
        request = {"model_id": secret_model, "rows": [TYPO]}
        (only,) = ok(locked.client.post("/predict", json=request, headers=key))["warnings"]
        assert (only["code"], only["column"]) == ("unseen_category", "plan")
        assert TYPO["plan"] in only["message"]
        return only["message"]

    with ThreadPoolExecutor(8) as pool:
        messages = list(pool.map(warning, [ADMIN, CALLER] * 40))
    assert [SECRET in message for message in messages] == [True, False] * 40
