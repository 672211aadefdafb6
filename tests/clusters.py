"""A real Dask cluster on loopback: a scheduler and workers, each a process of its own."""

import contextlib
import subprocess
import sys

from distributed import Client

from tests.servers import TIMEOUT_SECONDS, free_port, until

_ON_LOOPBACK = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]


class Cluster(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        port = free_port()
        self._folder, self.address, self.workers = folder, f"tcp://127.0.0.1:{port}", []
        self._start("scheduler", f"--port={port}")

    def add_workers(self, count, *options):
        for _ in range(count):
            arguments = [self.address, "--no-nanny", "--nthreads=1", *options]
            self.workers.append(
                self._start("worker", *arguments, "--local-directory", self._folder)
            )
        with self.client() as client:
            until(lambda: len(client.nthreads()) == len(self.workers), "the Dask workers")

    def kill_a_worker(self):
        worker = self.workers.pop()
        worker.kill()
        worker.wait()

    def client(self):
        return Client(self.address, timeout=TIMEOUT_SECONDS, set_as_default=False)

    def _start(self, part, *arguments):
        command = [sys.executable, "-m", f"distributed.cli.dask_{part}", *_ON_LOOPBACK, *arguments]
        with (self._folder / f"{part}.log").open("ab") as log:
            process = self.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
        self.callback(process.kill)
        return process
