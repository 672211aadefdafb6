"""A load generator on raw keep-alive sockets, so that it costs far less than the server."""

import re
import selectors
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import cycle

_HEAD = (
    b"POST /predict HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n"
    b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n"
)
_LENGTH = re.compile(rb"content-length: (\d+)")


def latencies(
    port: int, bodies: Sequence[bytes], seconds: float, n_clients: int, pause: float = 0
) -> list[float]:
    """The latency of each request. A client sends its next one `pause` seconds after a reply."""
    requests = cycle([_HEAD % len(body) + body for body in bodies])
    sent_at, received, times = {}, {}, []

    def send(client: socket.socket) -> None:
        sent_at[client], received[client] = time.perf_counter(), b""
        client.sendall(next(requests))

    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        for _ in range(n_clients):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(client, selectors.EVENT_READ)
            send(client)
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            for ready, _ in selector.select(seconds):
                client = ready.fileobj
                received[client] += client.recv(2**16)
                if _is_complete(received[client]):
                    times.append(time.perf_counter() - sent_at[client])
                    if pause:
                        time.sleep(pause)
                    send(client)
    return times


def _is_complete(reply: bytes) -> bool:
    if not reply.startswith(b"HTTP/1.1 200"):
        raise RuntimeError(f"the server answered {reply!r}")
    head, separator, body = reply.partition(b"\r\n\r\n")
    return bool(separator) and len(body) == int(_LENGTH.search(head)[1])
