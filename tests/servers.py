"""Runs the real `woodlot` command on loopback, and stops the processes that it started."""

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import httpx
import psutil

from tests.shared_stores import free_ports, stores_of
from woodlot_service.settings import Settings
from woodlot_service.storage.files import FileStorage

TIMEOUT_SECONDS = 300
"""The timeout is long because a first start on a slow, busy machine compiles every kernel."""

WOODLOT = [sys.executable, "-m", "woodlot_service"]


def until(condition, what="the condition"):
    """Wait for a condition to hold, and return its value."""
    started = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - started
        assert waited < TIMEOUT_SECONDS, f"gave up waiting for {what}"
        time.sleep(0.03 if waited < 0.5 else 0.1)  # Polling competes for the CPU.
    return value


def free_port():
    return free_ports(1)[0]


def environment(data_dir, **settings):
    """The environment variables for a command with these settings and no optional packages."""
    inherited = {name: text for name, text in os.environ.items() if not name.startswith("WOODLOT_")}
    search_path = [str(Path(__file__).with_name("without_extras")), inherited.get("PYTHONPATH")]
    inherited["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
    settings = {"data_dir": data_dir} | stores_of(data_dir) | settings
    return inherited | {f"WOODLOT_{name.upper()}": str(value) for name, value in settings.items()}


def settings_of(data_dir, **settings):
    """The settings that a command on this data directory gets."""
    return Settings(data_dir=data_dir, **stores_of(data_dir), **settings)


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def spawned_by(process):
    """A server's workers and request processes, or a worker's child.

    multiprocessing's own resource tracker is left out.
    """
    children = []
    for child in process.children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if "--multiprocessing-fork" in child.cmdline():
                children.append(child)
    return children


def workers_of(process):
    """A server's workers. Unlike a request process, a worker has a child of its own."""
    return [child for child in spawned_by(process) if spawned_by(child)]


class _Log:
    """Collects a command's output. Unlike a file, a pipe still works when its disk is full."""

    def __init__(self, pipe):
        os.set_blocking(pipe.fileno(), False)
        self._pipe, self._output, self._lock = pipe, bytearray(), threading.Lock()
        threading.Thread(target=self._follow, daemon=True).start()

    def text(self):
        with self._lock:
            self._drain()
            return self._output.decode(errors="replace")

    def close(self):
        with self._lock:
            self._drain()
            self._pipe.close()

    def _drain(self):
        while not self._pipe.closed and (data := self._pipe.raw.read(1 << 16)):
            self._output += data

    def _follow(self):
        while not self._pipe.closed:
            with self._lock:
                self._drain()
            time.sleep(0.05)


class Command:
    """A running `woodlot` command. Other keyword arguments are its WOODLOT_* settings."""

    def __init__(self, data_dir, *arguments, launcher=(), **settings):
        self.data_dir, variables = data_dir, environment(data_dir, **settings)
        # The worker acts as if it were on another host.
        if stores_of(data_dir) and arguments[0] == "worker":
            variables["WOODLOT_DATA_DIR"] = tempfile.mkdtemp(dir=data_dir.parent)
        self.process = psutil.Popen(
            [*launcher, *WOODLOT, *arguments],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self._log = _Log(self.process.stdout)

    @property
    def log(self):
        return self._log.text()

    @property
    def storage(self):
        return FileStorage(settings_of(self.data_dir))

    def until(self, condition, what):
        """Like `until`, but fail at once, with the log, if the command has crashed."""

        def checked():
            assert self.process.poll() is None, self.log
            assert "Traceback" not in self.log, self.log
            return condition()

        return until(checked, what)

    def until_logged(self, text, times=1):
        self.until(lambda: self.log.count(text) >= times, f"{text!r} in the log")

    def terminate(self):
        """Send SIGTERM, and return the exit code."""
        self.process.terminate()
        return self.process.wait(TIMEOUT_SECONDS)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            for process in [self.process, *self.process.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait(TIMEOUT_SECONDS)
        self._log.close()


class Server(Command):
    """`woodlot serve` on a free port. Entering it waits until it is ready."""

    def __init__(self, data_dir, *, workers=1, **settings):
        port = free_port()
        super().__init__(data_dir, "serve", f"--port={port}", f"--workers={workers}", **settings)
        self.url = f"http://127.0.0.1:{port}"
        self.client = httpx.Client(
            base_url=self.url,
            timeout=2 * TIMEOUT_SECONDS,
            trust_env=False,
            # A fresh connection each time: the server may close an idle one as it is reused.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
        )

    def __enter__(self):
        try:
            self.until(self._is_ready, "/ready")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.client.close()
        super().__exit__()

    def _is_ready(self):
        with contextlib.suppress(httpx.TransportError):
            return self.client.get("/ready").is_success
