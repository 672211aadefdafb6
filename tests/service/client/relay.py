"""A proxy between the client and the real server that injects faults."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

LOST = "the server answers, but the reply is lost"
CUT = "half of the reply arrives"


class Relay(HTTPServer):
    """Each request meets the next of `faults`.

    A fault is LOST, CUT, None, a status and its headers, or fields to put into the reply.
    """

    def __init__(self, api):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.api, self.faults, self.requests = api, [], []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(f"{self.command} {self.path}")
        fault = self.server.faults.pop(0) if self.server.faults else None
        if isinstance(fault, tuple):
            self.answer(*fault, b"<h1>Not now</h1>")
            return
        reply = self.server.api.request(
            self.command, self.path, content=body, headers=dict(self.headers)
        )
        if isinstance(fault, dict):
            self.answer(reply.status_code, {}, json.dumps(reply.json() | fault).encode())
        elif fault != LOST:
            self.answer(reply.status_code, {}, reply.content, fraction=0.5 if fault == CUT else 1)

    do_GET = do_POST = do_PUT = do_DELETE = relay  # noqa: N815

    def log_message(self, *_):
        """Log nothing, or the log would mix with a command's stderr."""

    def answer(self, status, headers, content, fraction=1):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content[: int(fraction * len(content))])
