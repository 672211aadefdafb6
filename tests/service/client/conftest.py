import socket
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from tests.api import CSV
from tests.service.client.relay import Relay
from woodlot_service import cli
from woodlot_service.client import Client, _connection


@pytest.fixture
def client(server):
    with Client(server.url) as connected:
        yield connected


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "customers.csv"
    path.write_bytes(CSV)
    return path


@pytest.fixture
def woodlot(server):
    """Runs a command against the shared server, and checks its exit code."""

    def run(*arguments, code=0, **variables):
        environment = {"WOODLOT_URL": server.url, "WOODLOT_API_KEY": None} | variables
        result = CliRunner().invoke(
            cli.app, list(map(str, arguments)), env=environment, catch_exceptions=False
        )
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture
def relay(api):
    with Relay(api) as running:
        yield running


@pytest.fixture
def relayed(relay, pauses):
    with Client(relay.url) as connected:
        yield connected


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that the client would have slept between attempts."""
    seconds = []
    monkeypatch.setattr(_connection, "time", SimpleNamespace(sleep=seconds.append))
    return seconds


@pytest.fixture
def vacant_url():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{not_listening.getsockname()[1]}"
