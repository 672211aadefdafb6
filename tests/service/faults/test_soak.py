"""Fifty clients upload, train and predict while workers are killed.

SOAK_SECONDS sets how long they keep starting jobs, and `pytest -s` shows the counts.
"""

import os
import random
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import psutil
import pytest

from tests.api import CSV, QUICK, ROWS, all_items, ok, trained
from tests.servers import TIMEOUT_SECONDS, Server, has_ended, spawned_by, until
from tests.service.faults.stores import open_stores

pytestmark = pytest.mark.slow

SECONDS = float(os.environ.get("SOAK_SECONDS", 3))
CLIENTS, WORKERS = 50, 2
TRAINING = QUICK | {"validation": {"method": "holdout"}}


class Clients:
    def __init__(self, api):
        self.api = api
        self.closing = threading.Event()
        self.statuses = []
        self.results = {}
        self.deleted_models = set()
        self._deadline = time.monotonic() + SECONDS + TIMEOUT_SECONDS
        self.first_model = trained(api, request=TRAINING)
        self._scores = self._score(self.first_model)
        api.event_hooks["response"] = [lambda reply: self.statuses.append(reply.status_code)]

    def client(self, seed):
        generator = random.Random(seed)
        while not self.closing.is_set():
            dataset_id = ok(self.api.post("/datasets", content=CSV), 201)["id"]
            job = ok(self.api.post("/train", json=TRAINING | {"dataset_id": dataset_id}), 202)
            while job["status"] in ("queued", "running"):
                assert time.monotonic() < self._deadline, f"stuck: {job}"
                assert self._score(self.first_model) == self._scores
                job = ok(self.api.get(f"/jobs/{job['id']}", params={"wait": 3}))
            self.results[job["id"]] = job["error"]["code"] if job["error"] else job["status"]
            if job["status"] == "succeeded":
                assert self._score(job["id"]) == self._scores
                ok(self.api.get(f"/metrics/{job['id']}"))
                if generator.random() < 0.3:
                    assert self.api.delete(f"/models/{job['id']}").status_code == 204
                    self.deleted_models.add(job["id"])
            if generator.random() < 0.5:
                assert self.api.delete(f"/datasets/{dataset_id}").status_code == 204

    def _score(self, model_id):
        reply = self.api.post("/predict", json={"model_id": model_id, "rows": ROWS[:20]})
        return ok(reply)["scores"]


def next_to_start_a_job(server):
    """The next worker to log that it has started a job, and its child."""
    seen = len(server.log)
    pattern = re.compile(r'"process":(\d+),"message":"Job \w+: attempt \d+ started')
    started = server.until(lambda: pattern.search(server.log, seen), "a job to start")
    worker = psutil.Process(int(started[1]))
    return worker, until(lambda: spawned_by(worker), "its child")[0]


def kill_workers(server):
    """Kill a busy worker and a busy child in turn until the time is up. Returns the count."""
    end, kills = time.monotonic() + SECONDS, 0

    def is_time_up():
        return kills > 0 and time.monotonic() > end

    def are_replaced():
        return server.log.count("Worker ready") >= WORKERS + kills

    while not is_time_up():
        for kill_child in (False, True):
            worker, child = next_to_start_a_job(server)
            time.sleep(random.Random(kills).uniform(0, 0.1))  # To reach every stage of a job.
            (child if kill_child else worker).kill()
            kills += 1
            until(partial(has_ended, child), "the work to stop")
        server.until(lambda: is_time_up() or are_replaced(), "their replacements")
    return kills


def test_every_job_is_accounted_for_and_no_reply_is_a_5xx(tmp_path):
    with (
        Server(tmp_path, workers=WORKERS, lease_seconds=2) as server,
        closing(open_stores(tmp_path)) as stores,
    ):
        server.until_logged("Worker ready", times=WORKERS)
        clients = Clients(server.client)
        with ThreadPoolExecutor(CLIENTS) as pool:
            futures = [pool.submit(clients.client, seed) for seed in range(CLIENTS)]
            try:
                kills = kill_workers(server)
            finally:
                clients.closing.set()
            for client in futures:
                client.result()

        jobs = all_items(server.client, "/jobs", limit=1000)
        results = clients.results | {clients.first_model: "succeeded"}
        assert sorted(job["id"] for job in jobs) == sorted(results)
        assert set(results.values()) <= {"succeeded", "job_lost"}
        models = [model["id"] for model in all_items(server.client, "/models", limit=1000)]
        succeeded = [job_id for job_id, end in results.items() if end == "succeeded"]
        assert sorted([*models, *clients.deleted_models]) == sorted(succeeded)
        assert max(clients.statuses) < 500
        stores.until_clean()
        assert "Traceback" not in server.log, server.log
        print(
            f"\n{kills} kills; jobs: {dict(Counter(results.values()))}; "
            f"attempts: {dict(Counter(job['attempts'] for job in jobs))}; "
            f"replies: {dict(Counter(clients.statuses))}"
        )
