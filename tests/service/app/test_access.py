"""API keys and their scopes, allowed hosts, and cross-origin requests."""

import json
import re
import socket

import pytest
from fastapi.routing import iter_route_contexts
from typer.testing import CliRunner

from tests.api import CSV, QUICK, ROWS, error_detail, ok
from tests.servers import TIMEOUT_SECONDS, Server
from woodlot_service import cli
from woodlot_service.app import create_app
from woodlot_service.http.state import Service
from woodlot_service.settings import Settings

KEYS = {"all": "k3y/for+all=", "read": "k3y-to-read", "predict": "k3y-to-predict"}
OPEN = {"/health", "/ready", "/docs", "/openapi.json", "/v2/health/live", "/v2/health/ready"}
OPEN |= {"/ui/sign-in", "/ui/sign-out", "/ui/static/0"}


def bearer(scope):
    return {"authorization": f"Bearer {KEYS[scope]}"}


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    listed = "{all}, {read}:read,{predict}:predict".format(**KEYS)
    with Server(tmp_path_factory.mktemp("locked"), workers=0, api_keys=listed) as running:
        yield running
        assert "k3y" not in running.log
        assert "Traceback" not in running.log, running.log


@pytest.fixture(scope="module")
def routes(tmp_path_factory):
    """Every method and path of the application, whether or not OpenAPI lists it."""
    service = Service(Settings(data_dir=tmp_path_factory.mktemp("routes")))
    declared = {
        (method, re.sub(r"\{.*?\}", "0", route.path))
        for route in iter_route_contexts(create_app(service).routes)
        for method in route.methods
    }
    service.database.close()
    assert {("POST", "/train"), ("GET", "/docs"), ("GET", "/"), ("HEAD", "/ready")} < declared
    return declared | {("GET", "/added/later"), ("POST", "/health/later"), ("GET", "/docs/")}


def test_each_scope_reaches_only_its_own_routes(locked, routes):
    def refused(headers, status):
        return {
            (method, path)
            for method, path in routes
            if locked.client.request(method, path, headers=headers).status_code == status
        }

    closed = {(method, path) for method, path in routes if path not in OPEN}
    assert refused({}, 401) == closed
    assert refused(bearer("all"), 401) == set()
    assert refused(bearer("all"), 403) == {empty_form := ("POST", "/ui/sign-in")}
    writing = {route for route in closed if route[0] != "GET"}
    assert refused(bearer("read"), 403) == writing | {empty_form}
    assert closed - refused(bearer("predict"), 403) == {
        ("POST", "/predict"),
        ("GET", "/models/0"),
        ("POST", "/models/0/invocations"),
        *(route for route in closed if route[1].startswith("/v2")),
    }


@pytest.mark.parametrize(
    "header",
    [b"Bearer", b"Bearer k3y", b"Bearer k3y-to-read:read", b"Basic k3y-to-read", b"Bearer k3y\xff"],
)
def test_a_wrong_key_is_refused_and_not_echoed(locked, header):
    reply = locked.client.get("/models?key=k3y-to-read", headers={"authorization": header})
    assert "k3y" not in error_detail(reply, 401, "unauthorized")
    assert reply.headers["www-authenticate"] == "Bearer"


def test_a_predict_key_sees_only_a_models_inputs(locked, api, model_id):
    client, archive = locked.client, api.get(f"/models/{model_id}/download").content
    model = ok(client.post("/models", content=archive, headers=bearer("all")), 201)
    path = f"/models/{model['id']}"
    assert ok(client.get(path, headers=bearer("read"))) == model
    seen = ok(client.get(path, headers=bearer("predict")))
    inputs = [column | {"categories": None} for column in model["input_schema"]]
    assert seen == {"id": model["id"], "input_schema": inputs}
    error_detail(client.get(f"{path}%2Fdownload", headers=bearer("predict")), 403, "forbidden")
    body = {"model_id": model["id"], "rows": ROWS[:1]}
    assert ok(client.post("/predict", json=body, headers=bearer("predict")))["predictions"]


@pytest.mark.parametrize(("key", "status"), [("wrong", b"401"), (KEYS["read"], b"403")])
def test_a_rejection_does_not_wait_for_the_body(locked, key, status):
    head = f"POST /datasets HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\n"
    with socket.create_connection(
        ("127.0.0.1", locked.client.base_url.port), TIMEOUT_SECONDS
    ) as connection:
        connection.sendall(f"{head}Content-Length: 1000\r\n\r\n".encode())
        assert connection.recv(4096).split()[1] == status


def test_the_description_declares_the_key(locked):
    description = ok(locked.client.get("/openapi.json"))
    ((name, scheme),) = description["components"]["securitySchemes"].items()
    assert (scheme["scheme"], description["security"]) == ("bearer", [{name: []}])
    assert description["paths"]["/ready"]["get"]["security"] == []


@pytest.mark.parametrize("keys", ["k3y:raed", "k3y,k3y:read", "k3y two", ",", " ", ":read"])
def test_a_mistake_in_the_keys_stops_the_start_without_showing_them(tmp_path, keys):
    variables = {"WOODLOT_DATA_DIR": str(tmp_path), "WOODLOT_API_KEYS": keys}
    result = CliRunner().invoke(cli.app, ["worker", "--check"], env=variables)
    assert result.exit_code == 1
    assert re.search(r"WOODLOT_API_KEYS.*entry \d", result.output)
    assert "k3y" not in result.output


def test_with_keys_any_host_is_answered_unless_some_are_listed(locked):
    ok(locked.client.get("/models", headers=bearer("read") | {"host": "trees.example"}))
    error_detail(
        locked.client.get("/models", headers={"host": "trees.example"}), 401, "unauthorized"
    )
    assert Settings(api_keys="k3y", allowed_hosts="a.example").answered_hosts == ("a.example",)


def test_without_keys_only_allowed_hosts_are_answered(api):
    for host in ("localhost:8000", "LOCALHOST", "[::1]:8000"):
        ok(api.get("/models", headers={"host": host}))
    for probe in ("/health", "/ready", "/v2/health/live", "/v2/health/ready"):
        ok(api.get(probe, headers={"host": "pod-7.example:8000"}))
    for header in ("host", "x-forwarded-host"):
        reply = api.get("/models", headers={header: "localhost.example.com"})
        assert "WOODLOT_ALLOWED_HOSTS" in error_detail(reply, 400, "host_not_allowed")


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://example.com"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "same-site"},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "iframe"},
    ],
    ids=str,
)
def test_a_page_from_another_origin_is_refused(api, locked, headers):
    for client in (api, locked.client):
        sent = headers | bearer("all")
        error_detail(
            client.post("/datasets", files={"file": CSV}, headers=sent), 403, "cross_origin"
        )
        error_detail(client.options("/predict", headers=sent), 403, "cross_origin")
        error_detail(client.get("/models", headers=sent), 403, "cross_origin")


def test_another_site_may_link_but_not_submit_a_form(api):
    navigation = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}
    assert api.get("/docs", headers=navigation).status_code == 200
    error_detail(api.post("/datasets", content=CSV, headers=navigation), 403, "cross_origin")


def test_the_services_own_pages_work_directly_and_through_a_proxy(api, server):
    for headers in (
        {"origin": server.url},
        {"origin": "https://trees.example", "sec-fetch-site": "same-origin"},
        {"origin": "http://localhost:81", "host": "localhost:81"},
        {"origin": "http://localhost:81", "x-forwarded-host": "localhost:81"},
    ):
        ok(api.post("/datasets", content=CSV, headers=headers), 201)


def test_no_path_or_url_in_a_request_is_opened(api, model_id, dataset_id, tmp_path):
    table, model = tmp_path / "table.csv", tmp_path / "model.woodlot"
    table.write_text("months,plan,left\n" + "1,private,Yes\n2,private,No\n" * 20)
    model.write_bytes(api.get(f"/models/{model_id}/download").content)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/table.csv"
        for location in (str(table), table.as_uri(), f"{'../' * 20}{table}", str(model), url):
            outside = {"method": "dataset", "dataset_id": location}
            replies = [
                *(api.post(path, content=location) for path in ("/datasets", "/models")),
                *(
                    api.post(path, files={"file": (None, location)})
                    for path in ("/train", "/models")
                ),
                api.post("/datasets", files={"file": (location, b"")}),
                api.post("/predict", params={"model_id": model_id}, content=location),
                api.post("/predict", json={"model_id": location, "rows": ROWS[:1]}),
                api.post("/train", json=QUICK | {"dataset_id": location}),
                api.post("/train", json=QUICK | {"dataset_id": dataset_id, "validation": outside}),
                api.post("/evaluations", json={"model_id": model_id, "dataset_id": location}),
                api.post("/resample", json={"dataset_id": location, "target": "left"}),
                api.get(f"/datasets/{location.replace('/', '%2F')}/download"),
            ]
            for reply in replies:
                assert reply.is_client_error, (reply.url, reply.text)
                assert "private," not in json.dumps(reply.json())
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    api.post("/datasets", files={"file": (str(table), CSV)}).raise_for_status()
    assert "private" in table.read_text()
