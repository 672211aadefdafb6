"""The pages of an empty service that has keys."""

import time

import httpx
import pytest
from playwright.sync_api import expect

from tests.api import CSV, error_detail, ok, trained
from tests.servers import TIMEOUT_SECONDS, Server
from tests.service.web.browsing import HOLDOUT, arrive, choose_file, press
from woodlot_service.keys import cookie_for
from woodlot_service.settings import Settings

KEYS = "k3y-for-all,k3y-to-read:read,k3y-to-predict:predict"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("keys"), api_keys=KEYS) as running:
        yield running
        assert "k3y" not in running.log
        assert "Traceback" not in running.log, running.log


@pytest.fixture
def two_models(server):
    """One is promoted. They are deleted afterwards, so that the service has no models again."""
    headers = {"Authorization": "Bearer k3y-for-all"}
    with httpx.Client(base_url=server.url, headers=headers, timeout=TIMEOUT_SECONDS) as api:
        ids = [trained(api, validation=HOLDOUT) for _ in range(2)]
        ok(api.put("/aliases/live", json={"model_id": ids[0]}))
        yield [ok(api.get(f"/models/{id}")) for id in ids]
        for path in ("/aliases/live", *(f"/models/{id}" for id in ids)):
            api.delete(path).raise_for_status()


def sign_in(page, key):
    page.get_by_label("API key").fill(key)
    page.get_by_label("API key").press("Enter")


def test_a_key_leads_on_to_the_page_that_was_asked_for(page):
    page.goto("/ui/models")
    sign_in(page, "k3y")
    expect(page.get_by_role("alert")).to_contain_text("not one of this service's keys")
    sign_in(page, "k3y-to-predict")
    expect(page.get_by_role("alert")).to_contain_text("can only predict")
    sign_in(page, "k3y-for-all")
    expect(page.get_by_role("heading", name="No models yet")).to_be_visible()
    (cookie,) = page.context.cookies()
    assert cookie["httpOnly"]
    assert "k3y" not in cookie["value"]

    press(page, "Start with a table", "link")
    choose_file(page, CSV)
    dataset_id = arrive(page, "datasets")
    press(page, "Sign out")
    expect(page.get_by_label("API key")).to_be_visible()
    assert page.request.get(f"/datasets/{dataset_id}").status == 401


def test_a_key_that_reads_cannot_change_anything(page):
    page.goto("/")
    sign_in(page, "k3y-to-read")

    expect(page.get_by_text("Your key can only read")).to_be_visible()
    assert page.request.get("/datasets").status == 200
    assert page.request.post("/datasets", data=CSV).status == 403


def test_a_key_that_reads_gets_every_page_without_an_error(page, two_models):
    models, model = [each["id"] for each in two_models], two_models[0]
    page.goto("/ui/compare?id={}&id={}".format(*models))
    sign_in(page, "k3y-to-read")
    expect(page.get_by_label("Models side by side")).to_be_visible()

    addresses = ["/ui/models", "/ui/jobs", f"/ui/datasets/{model['dataset_id']}"]
    tabs = ("/try", "/score", "/test", "/manage", "")
    for address in addresses + [f"/ui/models/{models[0]}{tab}" for tab in tabs]:
        assert page.goto(address).status == 200, address
    expect(page.get_by_label("Warnings")).to_contain_text("left out of training.")
    assert (
        page.request.get("/ui/message", headers={"Woodlot-Message": "no"}).json()["html"] == "No."
    )


@pytest.mark.parametrize("address", ["//other.invalid", "/\\other.invalid", "http://other.invalid"])
def test_signing_in_never_leads_to_another_site(server, address):
    reply = server.client.post("/ui/sign-in", params={"next": address}, data={"key": "k3y-for-all"})
    server.client.cookies.clear()

    assert reply.headers["location"] == "/"


def test_a_cookie_counts_only_while_it_is_current_and_whole(server, tmp_path):
    own, withdrawn = Settings(data_dir=tmp_path, api_keys="k3y-for-all,withdrawn").api_keys
    now = int(time.time())
    current = cookie_for(own, now + 600)

    def get(cookie, **headers):
        return server.client.get("/models", headers={"cookie": f"woodlot={cookie}"} | headers)

    assert get(current).status_code == 200
    lengthened = current.replace(str(now + 600), str(now + 6000))
    for cookie in (cookie_for(own, now - 1), cookie_for(withdrawn, now + 600), lengthened):
        error_detail(get(cookie), 401, "unauthorized")
    error_detail(get(current, origin="http://other.invalid"), 403, "cross_origin")
