import subprocess
import sys
from contextlib import ExitStack
from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from tests.servers import TIMEOUT_SECONDS, Command, has_ended, spawned_by, until, workers_of
from woodlot_service.cli import app


def run(data_dir, *arguments, **variables):
    return CliRunner().invoke(app, arguments, env={"WOODLOT_DATA_DIR": str(data_dir)} | variables)


def test_help_and_the_health_check_import_nothing_heavy():
    script = "import sys, woodlot_service.cli, woodlot_service.startup; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "fastapi", "sqlalchemy"} & {*modules}


def test_the_version_is_the_packages(tmp_path):
    result = run(tmp_path, "--version")
    assert (result.exit_code, result.stdout) == (0, f"woodlot {version('woodlot')}\n")


def test_listening_beyond_loopback_needs_consent(tmp_path):
    # The unusable database guarantees that nothing listens, with or without consent.
    command = (tmp_path, "serve", "--host=0.0.0.0")
    refused = run(*command, WOODLOT_DATABASE_URL="nonsense")
    assert refused.exit_code == 1
    assert "WOODLOT_ALLOW_ANONYMOUS" in refused.output
    allowed = run(*command, WOODLOT_DATABASE_URL="nonsense", WOODLOT_ALLOW_ANONYMOUS="true")
    assert "WOODLOT_DATABASE_URL" in allowed.output
    locked = run(*command, WOODLOT_DATABASE_URL="nonsense", WOODLOT_API_KEYS="key")
    assert "WOODLOT_DATABASE_URL" in locked.output


@pytest.mark.parametrize("name", ["WOODLOT_JOB_TIMEOUT", "WOODLOT_DATABASE_URL"])
def test_a_bad_setting_is_named(tmp_path, name):
    result = run(tmp_path, "worker", **{name: "nonsense"})
    assert result.exit_code == 1
    assert name in result.output


@pytest.mark.parametrize("rest", ["hunter2/name", "a@hunter2@127.0.0.1/name"])
def test_a_malformed_database_url_does_not_show_its_password(tmp_path, rest):
    result = run(tmp_path, "worker", WOODLOT_DATABASE_URL=f"postgresql://woodlot:{rest}")
    assert result.exit_code == 1
    assert "%40" in result.output
    assert "hunter2" not in result.output


def test_unusable_storage_stops_serve_before_any_worker_starts(tmp_path):
    (tmp_path / "file").touch()
    with Command(tmp_path, "serve", "--port=0", storage_url=tmp_path / "file/below") as server:
        assert server.process.wait(TIMEOUT_SECONDS) == 1
        assert server.log.startswith("woodlot: WOODLOT_STORAGE_URL")


def test_processes_start_together_on_an_empty_database_and_pass_the_check(tmp_path):
    assert run(tmp_path, "worker", "--check").exit_code == 1
    with ExitStack() as stack:
        workers = [stack.enter_context(Command(tmp_path, "worker")) for _ in range(3)]
        for worker in workers:
            worker.until(lambda worker=worker: spawned_by(worker.process), "its child")
        until(lambda: run(tmp_path, "worker", "--check").exit_code == 0)


def test_workers_end_when_serve_is_killed(tmp_path):
    with Command(tmp_path, "serve", "--port=0") as server:
        (worker,) = server.until(lambda: workers_of(server.process), "the worker")
        (child,) = server.until(lambda: spawned_by(worker), "its child")
        server.process.kill()
        until(lambda: has_ended(worker) and has_ended(child))
