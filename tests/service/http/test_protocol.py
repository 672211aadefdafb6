"""The buffering of writes must neither hold a reply back, nor lose or reorder one."""

import json
import re
import socket

from tests.api import ROWS
from tests.servers import TIMEOUT_SECONDS


def connect(api):
    return socket.create_connection((api.base_url.host, api.base_url.port), TIMEOUT_SECONDS)


def request(model_id, rows, more=""):
    body = json.dumps({"model_id": model_id, "rows": rows}).encode()
    head = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n{more}\r\n"
    return head.encode(), body


def replies(client):
    with client.makefile("rb") as file:
        parts = re.split(rb"(?s)HTTP/1.1 200 OK.*?\r\n\r\n", file.read())
    return [json.loads(part) for part in parts[1:]]


def test_pipelined_replies_of_any_size_come_in_order_before_the_connection_closes(api, model_id):
    sent = [request(model_id, ROWS[:1] * n_rows) for n_rows in (1, 1000, 2)]
    sent.append(request(model_id, ROWS[:3], "Connection: close\r\n"))
    with connect(api) as client:
        client.sendall(b"".join(head + body for head, body in sent))
        assert [len(reply["predictions"]) for reply in replies(client)] == [1, 1000, 2, 3]


def test_a_client_that_waits_to_send_its_body_is_told_to_continue(api, model_id):
    head, body = request(model_id, ROWS[:1], "Expect: 100-continue\r\nConnection: close\r\n")
    with connect(api) as client:
        client.sendall(head)
        assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.sendall(body)
        assert len(replies(client)) == 1


def test_a_probe_that_closes_its_side_after_sending_gets_the_reply(api):
    with connect(api) as client:
        client.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
        client.shutdown(socket.SHUT_WR)
        assert len(replies(client)) == 1
