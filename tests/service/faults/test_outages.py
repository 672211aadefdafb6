"""Jobs wait while a store is unavailable, and `/ready` says which one it is."""

import contextlib
import os
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import shared_stores
from tests.api import CSV, QUICK, ROWS, error_detail, finished, ok, submit, trained
from tests.servers import TIMEOUT_SECONDS, Command, Server, until

pytestmark = pytest.mark.slow
needs_shared_stores = pytest.mark.skipif(not shared_stores.IN_USE, reason="see make test-shared")


class S3Gateway(socketserver.ThreadingTCPServer):
    """A proxy to the tests' S3 server that denies bucket-level access, and can go down."""

    daemon_threads, block_on_close = True, False

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.target = os.environ["TEST_S3_ADDRESS"]
        self.url = url.replace(self.target, f"127.0.0.1:{self.server_address[1]}")
        self.is_down = False
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Forwarder(socketserver.BaseRequestHandler):
    def handle(self):
        host, port = self.server.target.split(":")
        with socket.create_connection((host, int(port))) as upstream, contextlib.suppress(OSError):
            threading.Thread(target=self._forward_responses, args=[upstream], daemon=True).start()
            while (data := self.request.recv(1 << 16)) and not self.server.is_down:
                if data.startswith((b"HEAD /woodlot ", b"HEAD /woodlot/ ")):
                    self.request.sendall(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
                else:
                    upstream.sendall(data)
            upstream.shutdown(socket.SHUT_RDWR)

    def _forward_responses(self, upstream):
        with contextlib.suppress(OSError):
            while data := upstream.recv(1 << 16):
                self.request.sendall(data)


@needs_shared_stores
def test_jobs_wait_for_s3_whose_keys_reach_one_prefix(tmp_path):
    with S3Gateway(shared_stores.stores_of(tmp_path)["storage_url"]) as s3:
        settings = {"storage_url": s3.url, "job_attempts": 1}
        with (
            Server(tmp_path, workers=0, **settings) as server,
            Command(tmp_path, "worker", **settings) as worker,
        ):
            api = server.client
            dataset_id = ok(api.post("/datasets", content=CSV), 201)["id"]
            model_id = trained(api, dataset_id=dataset_id)
            (child,) = (item for item in worker.process.children() if item.memory_info().rss > 1e8)
            child.suspend()
            job_ids = [submit(api, dataset_id=dataset_id) for _ in range(3)]
            worker.until_logged(f"{job_ids[0]}: attempt 1 started")
            s3.is_down = True
            child.resume()
            worker.until_logged("Cannot take a job")
            error_detail(api.get("/ready"), 503, "storage_unavailable")
            ok(api.get("/v2/health/ready"))
            ok(api.post("/predict", json={"model_id": model_id, "rows": ROWS}))
            s3.is_down = False
            assert [finished(api, item)["status"] for item in job_ids] == ["succeeded"] * 3
            until(lambda: api.get("/ready").is_success)
            assert api.delete(f"/datasets/{dataset_id}").status_code == 204


@pytest.mark.skipif(shared_stores.IN_USE, reason="moves a local folder")
def test_jobs_wait_for_a_storage_folder_that_is_unmounted(deployment, stored):
    job_id, child = deployment.hold_a_job(request=QUICK | {"dataset_id": stored})
    folder = deployment.data_dir / "storage"
    folder.rename(away := folder.with_name("away"))
    try:
        child.resume()
        deployment.worker.until_logged(f"{job_id}: attempt 1 handed back")
        error_detail(deployment.api.get("/ready"), 503, "storage_unavailable")
        assert ok(deployment.api.get(f"/jobs/{job_id}"))["status"] == "queued"
    finally:
        away.rename(folder)
    assert deployment.status_and_attempts(job_id) == ("succeeded", 2)
    ok(deployment.api.get("/ready"))


@needs_shared_stores
def test_a_read_only_database_is_an_outage(deployment, stored, served):
    api, (job_id, child) = deployment.api, deployment.hold_a_job()
    with deployment.stores.read_only():
        child.resume()
        deployment.worker.until_logged(f"{job_id}: cannot record its end")
        for reply in (api.get("/ready"), api.post("/datasets", content=CSV)):
            error_detail(reply, 503, "database_unavailable")
        ok(api.post("/predict", json={"model_id": served, "rows": ROWS}))
        assert deployment.ready_child() == child
    assert deployment.status_and_attempts(job_id)[0] == "succeeded"
    assert f"{job_id}: attempt 1 lost" not in deployment.worker.log
    until(lambda: api.get("/ready").is_success)


def test_event_streams_end_cleanly_when_the_database_fails(deployment):
    job_id, child = deployment.hold_a_job()
    opened = threading.Barrier(21, timeout=TIMEOUT_SECONDS)

    def follow(_):
        with deployment.api.stream("GET", f"/jobs/{job_id}/events") as reply:
            lines = reply.iter_lines()
            assert next(lines).startswith("data: ")
            opened.wait()
            return list(lines)

    with ThreadPoolExecutor(20) as pool:
        streams = pool.map(follow, range(20))
        opened.wait()
        with deployment.stores.failing_on_jobs():
            assert not any("id: end" in lines for lines in streams)
    child.resume()
    assert deployment.status_and_attempts(job_id)[0] == "succeeded"


def test_a_job_waits_for_its_cluster_while_others_go_ahead(tmp_path):
    (port,) = shared_stores.free_ports(1)
    settings = {"dask_scheduler": f"tcp://127.0.0.1:{port}", "dask_min_rows": 200}
    with Server(tmp_path, job_attempts=1, **settings) as server:
        api = server.client
        waiting, small = submit(api), submit(api, rows=ROWS[:150])
        assert finished(api, small)["status"] == "succeeded"
        job = ok(api.get(f"/jobs/{waiting}"))
    assert (job["status"], job["stage"][:8]) == ("queued", "waiting:")
