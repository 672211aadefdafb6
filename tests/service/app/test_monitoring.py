"""Request logs, Prometheus metrics, and the event stream of a job."""

import json

from prometheus_client.parser import text_string_to_metric_families

from tests.api import ENDLESS, QUICK, ROWS, error_detail, finished, ok, submit
from tests.servers import TIMEOUT_SECONDS, Server
from woodlot_service.predictions.counts import MAX_MODELS, PredictionCounts


def logged(server, **wanted):
    def matching():
        lines = map(json.loads, server.log.rpartition("\n")[0].splitlines())
        return [line for line in lines if wanted.items() <= line.items()]

    return server.until(matching, f"{wanted} in the log")


def prometheus_metrics(api):
    families = text_string_to_metric_families(api.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return {(item.name, *item.labels.values()): item.value for item in samples}


def events_of(reply):
    assert reply.headers["content-type"].startswith("text/event-stream")
    return (json.loads(line[6:]) for line in reply.iter_lines() if line.startswith("data: "))


def test_a_request_can_be_followed_from_its_id_to_its_job(api, server):
    reply = api.post("/train", json=QUICK | {"rows": ROWS}, headers={"X-Request-ID": "order-17"})
    job_id = finished(api, ok(reply, 202)["id"])["id"]
    assert reply.headers["x-request-id"] == "order-17"
    (line,) = logged(server, request_id="order-17", path="/train")
    assert (line["method"], line["status"], line["level"]) == ("POST", 202, "info")
    assert logged(server, request_id="order-17", job_id=job_id)
    assert logged(server, job_id=job_id, message=f"Job {job_id}: attempt 1 succeeded")


def test_every_reply_has_an_id_and_no_client_can_forge_a_line(api, server):
    replies = [
        api.get("/absent%0Aline", headers={"X-Request-ID": 'a" "b'}),
        api.post("/predict", content="{"),
        api.get("/health", headers={"host": "elsewhere.example"}),
    ]
    for reply in replies:
        (line,) = logged(server, request_id=reply.headers["x-request-id"])
        assert line["request_id"].isalnum()
        assert (line["status"], line["path"]) == (reply.status_code, reply.url.raw_path.decode())


def test_the_log_can_be_text(tmp_path):
    with Server(tmp_path, workers=0, log_format="text") as server:
        request_id = server.client.get("/jobs").headers["x-request-id"]
        server.until_logged(f"GET /jobs 200 (request {request_id})\n")


def test_a_shutdown_writes_the_last_requests_lines(tmp_path):
    with Server(tmp_path, workers=0) as server:
        ids = [server.client.get("/health").headers["x-request-id"] for _ in range(30)]
        server.terminate()
        lines = map(json.loads, server.log.splitlines())
        assert [line["request_id"] for line in lines if line.get("path") == "/health"][-30:] == ids


def test_prometheus_counts_requests_by_route_and_jobs_by_status(api, model_id):
    before = prometheus_metrics(api)
    for rows in (ROWS[:1], ROWS[:30]):
        ok(api.post("/predict", json={"model_id": model_id, "rows": rows}))
    for path in ("/models/a", "/models/b", "/absent"):
        api.get(path)
    finished(api, submit(api))
    after = prometheus_metrics(api)
    for series, increase in {
        ("woodlot_requests_total", "POST", "/predict", "200"): 2,
        ("woodlot_request_duration_seconds_count", "POST", "/predict"): 2,
        ("woodlot_requests_total", "GET", "/models/{id}", "404"): 2,
        ("woodlot_requests_total", "GET", "other", "404"): 1,
        ("woodlot_predicted_rows_total",): 31,
        ("woodlot_model_requests_total", model_id): 2,
        ("woodlot_model_predicted_rows_total", model_id): 31,
        ("woodlot_jobs", "succeeded"): 1,
        ("woodlot_models",): 1,
    }.items():
        assert after[series] - before.get(series, 0) == increase, series
    assert after["woodlot_model_cache_bytes",] > 0
    assert after["woodlot_database_up",] == 1
    assert not [name for name, *_ in after if name.endswith("_created")]


def test_logs_and_warning_counts_name_the_model(api, server, model_id):
    before = prometheus_metrics(api)
    for n_rows in (1, 30):
        rows = [{"months": 1e6, "plan": "pro"}] * n_rows
        reply = api.post("/predict", json={"model_id": model_id, "rows": rows})
        assert logged(server, request_id=reply.headers["x-request-id"], model_id=model_id)
    after = prometheus_metrics(api)
    (series,) = [key for key in after if {model_id, "out_of_range"} <= set(key)]
    assert after[series] - before.get(series, 0) == 2


def test_only_the_models_used_last_have_time_series():
    counts = PredictionCounts()
    for number in range(1000):
        counts.add("busy", 1, [])
        counts.add(str(number), 1, [])
    assert (len(counts.by_model), counts.by_model["busy"].n_rows) == (MAX_MODELS, 1000)
    assert counts.n_rows == 2000


def test_events_follow_a_job_to_its_end(api):
    job_id, seen = submit(api, ENDLESS), []
    with api.stream("GET", f"/jobs/{job_id}/events") as reply:
        for job in events_of(reply):
            seen.append(job)
            if sum(item["progress"] > 0 for item in seen) == 2:
                ok(api.post(f"/jobs/{job_id}/cancel"))
    assert [job["progress"] for job in seen] == sorted(job["progress"] for job in seen)
    assert seen[-1] == finished(api, job_id)
    assert (seen[-2]["status"], seen[-1]["status"]) == ("running", "cancelled")


def test_a_finished_job_has_one_event_and_stops_reconnections(api, model_id):
    path = f"/jobs/{model_id}/events"
    assert list(events_of(api.get(path))) == [finished(api, model_id)]
    last_id = api.get(path).text.partition("\n")[0].removeprefix("id: ")
    assert api.get(path, headers={"Last-Event-ID": last_id}).status_code == 204
    error_detail(api.get("/jobs/absent/events"), 404, "job_not_found")


def test_a_shutdown_ends_the_stream_and_a_quiet_log_stays_empty(tmp_path):
    with Server(tmp_path, workers=0, log_level="WARNING") as server:
        job_id = submit(server.client)
        with server.client.stream("GET", f"/jobs/{job_id}/events") as reply:
            events = events_of(reply)
            assert next(events)["status"] == "queued"
            server.process.terminate()
            assert list(events) == []
        server.process.wait(TIMEOUT_SECONDS)
        assert server.log == ""
