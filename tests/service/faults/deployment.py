"""An API and a worker on one data directory. A killed one is restarted when it is next used."""

from contextlib import ExitStack, closing

from tests.api import QUICK, ROWS, finished, ok, until_job
from tests.servers import Command, Server, has_ended, spawned_by
from tests.service.faults.stores import open_stores

MAX_QUEUED_JOBS = 5
_SETTINGS = {"lease_seconds": 1, "threads": 1, "max_queued_jobs": MAX_QUEUED_JOBS}


class Deployment(ExitStack):
    def __init__(self, data_dir):
        super().__init__()
        self.data_dir = data_dir
        self.stores = self.enter_context(closing(open_stores(data_dir)))
        self._server = self._worker = None

    @property
    def server(self):
        if self._server is None or has_ended(self._server.process):
            self._server = self.enter_context(Server(self.data_dir, workers=0, **_SETTINGS))
        return self._server

    @property
    def api(self):
        return self.server.client

    @property
    def worker(self):
        if self._worker is None or has_ended(self._worker.process):
            self.start_worker()
        return self._worker

    def start_worker(self, **settings):
        """Start a worker, which the `worker` property returns from now on."""
        self._worker = self.enter_context(Command(self.data_dir, "worker", **_SETTINGS | settings))
        return self._worker

    def ready_child(self):
        """The worker's child, once it can take jobs."""
        worker = self.worker

        def ready():
            children = spawned_by(worker.process)
            is_ready = children and f'Worker ready, with process {children[0].pid}"' in worker.log
            return is_ready and not has_ended(children[0]) and children[0]

        return worker.until(ready, "a child that is ready")

    def hold_a_job(self, path="/train", request=QUICK | {"rows": ROWS}):
        """Start a job that stays running on a machine of any speed, by suspending the child."""
        child = self.ready_child()
        child.suspend()
        job_id = ok(self.api.post(path, json=request), 202)["id"]
        until_job(self.api, job_id, lambda job: job["status"] == "running")
        return job_id, child

    def status_and_attempts(self, job_id):
        """Wait for a job, and return its error code or else its status, with its attempts."""
        job = finished(self.api, job_id)
        return job["error"]["code"] if job["error"] else job["status"], job["attempts"]
