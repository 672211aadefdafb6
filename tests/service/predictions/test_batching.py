"""Tiny requests that arrive together get the replies that they would get alone."""

import json
import signal
from contextlib import ExitStack, closing
from http.client import HTTPConnection

from tests.api import ROWS, ok, read_csv
from tests.servers import TIMEOUT_SECONDS


def send_together(server, requests):
    """The server is paused while they are sent, so it reads them all in one turn."""
    url = server.client.base_url
    with ExitStack() as stack:
        clients = [
            stack.enter_context(closing(HTTPConnection(url.host, url.port, TIMEOUT_SECONDS)))
            for _ in requests
        ]
        for client in clients:
            client.request("GET", "/health")
            client.getresponse().read()
        server.process.send_signal(signal.SIGSTOP)
        try:
            for client, (path, body) in zip(clients, requests, strict=True):
                client.request("POST", path, json.dumps(body))
        finally:
            server.process.send_signal(signal.SIGCONT)
        replies = [client.getresponse() for client in clients]
        return [(reply.status, json.load(reply)) for reply in replies]


def assert_same_as_alone(server, bodies):
    alone = [server.client.post("/predict", json=body) for body in bodies]
    together = send_together(server, [("/predict", body) for body in bodies])
    assert together == [(reply.status_code, reply.json()) for reply in alone]
    return together


def test_options_warnings_and_errors_stay_with_their_request(server, model_id):
    plain = [
        {"rows": [ROWS[0] | {"own": "a"}], "keep": ["own"]},
        {"rows": ROWS[1:4]},
        {"rows": ROWS[4:5], "threshold": 0.0},
        {"rows": ROWS[5:7], "keep": ["*"]},
    ]
    warned = [{"rows": [ROWS[0] | cell]} for cell in ({"plan": "unheard of"}, {"months": 1e9})]
    refused = [{"rows": [ROWS[0], ROWS[1] | {"months": "many"}]}, {"rows": [{"plan": "pro"}]}]
    for bodies in (plain, plain[::-1], plain + warned, plain + warned + refused):
        replies = assert_same_as_alone(server, [each | {"model_id": model_id} for each in bodies])
    assert [status for status, _ in replies] == [200] * 6 + [422] * 2
    assert [len(reply["warnings"]) for _, reply in replies[:6]] == [0, 0, 0, 0, 1, 1]


def test_a_text_is_read_alike_beside_cells_of_other_types(server, reviews_model):
    for cells in ([7, 7.5, 2**60 + 1], [True, 1, "Broken!"]):
        rows = [{"review": cell, "price": 0.5} for cell in cells]
        assert_same_as_alone(server, [{"model_id": reviews_model, "rows": [row]} for row in rows])


def test_a_monitor_gets_each_answered_row_once(server, api, model_id):
    monitor = ok(api.post("/monitors", json={"model_id": model_id, "key": "own"}), 201)
    rows = [row | {"own": f"key {number}"} for number, row in enumerate(ROWS[:6])]
    requests = [("/predict", {"model_id": model_id, "rows": [row]}) for row in rows]
    requests[1][1]["log"] = False
    # This one is scored with the others, and fails only as its reply is written.
    inputs = [
        {"name": name, "datatype": "BYTES", "shape": [1], "data": [cell]}
        for name, cell in rows[0].items()
    ]
    failing = f"/v2/models/{model_id}/infer", {"inputs": inputs, "outputs": [{"name": "absent"}]}
    replies = send_together(server, requests[:4])
    *answered, (status, _) = send_together(server, [*requests[4:], failing])
    dataset = ok(api.post(f"/monitors/{monitor['id']}/datasets", json={}), 201)
    api.delete(f"/monitors/{monitor['id']}")

    assert status == 400
    scores = [reply["scores"][0] for _, reply in replies + answered]
    expected = [(row["own"], score) for row, score in zip(rows, scores, strict=True)]
    logged = read_csv(api.get(f"/datasets/{dataset['id']}/download"))
    found = sorted((row["own"], float(row["probability_Yes"])) for row in logged)
    assert found == expected[:1] + expected[2:]
