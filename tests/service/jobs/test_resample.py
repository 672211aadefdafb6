import io
from collections import Counter
from contextlib import closing

import pyarrow.parquet as pq
import pytest

from tests.api import ROWS, all_items, error_detail, finished, ok, read_csv, trained
from tests.servers import TIMEOUT_SECONDS
from woodlot.base.context import FitContext
from woodlot.schema import ReadOptions
from woodlot_service.backend import Backend
from woodlot_service.datasets import uploads
from woodlot_service.http.bodies import Body
from woodlot_service.http.openapi import EXAMPLE_CSV
from woodlot_service.jobs.kinds import resample
from woodlot_service.jobs.queue import Failure, Queue, cancel
from woodlot_service.settings import Settings
from woodlot_service.storage.migrate import migrate
from woodlot_service.storage.pending import sweep_pending
from woodlot_service.storage.tables import JobRecord

NOTES = ["=1+1", "'=1+1", "@sum", "-x", "'quoted'", 'a,"b"\nc', "größe", "-5", None]
TABLE = [
    row
    | {
        "=note": NOTES[index % len(NOTES)],
        "member": index % 3 == 0,
        "joined": f"2024-{1 + index % 12:02}-{1 + index % 28:02}",
        "seen": f"2024-03-01T{index % 24:02}:30:00.000123",
        "at": f"{index % 24:02}:15:00",
        "ratio": index / -7,
    }
    for index, row in enumerate(ROWS)
]


@pytest.fixture(scope="module")
def source(api):
    return ok(api.post("/datasets", json=TABLE), 201)


def resampled(api, source, **fields):
    request = {"dataset_id": source["id"], "target": "left"} | fields
    job = ok(api.post("/resample", json=request, params={"wait": TIMEOUT_SECONDS}))
    assert (job["kind"], job["status"]) == ("resample", "succeeded"), job
    dataset = ok(api.get(job["links"]["dataset"]))
    assert dataset["id"] == job["result_dataset_id"]
    return dataset, all_items(api, f"/datasets/{dataset['id']}/rows")


def types(dataset):
    return [(column["name"], column["type"]) for column in dataset["columns"]]


def test_real_rows_stay_exact_and_new_rows_hold_valid_values(api, source):
    dataset, rows = resampled(api, source, resampler="smote", ignore=["ratio"])
    assert rows[: len(TABLE)] == TABLE
    assert types(dataset) == types(source)
    assert len(set(Counter(row["left"] for row in rows).values())) == 1
    new = rows[len(TABLE) :]
    assert {row["customer"] for row in new} == {None}
    for name in ("plan", "=note", "member", "joined", "seen", "at", "ratio"):
        assert {row[name] for row in new} <= {row[name] for row in TABLE}
    assert not {row["spend"] for row in new} <= {row["spend"] for row in TABLE}
    assert resampled(api, source, resampler="smote", ignore=["ratio"])[1] == rows
    assert resampled(api, source, resampler="smote", ignore=["ratio"], seed=1)[1] != rows


def test_training_on_the_result_is_warned(api, source):
    dataset, rows = resampled(api, source, resampler="random_under", target="mood")
    assert all(row in TABLE for row in rows)
    assert len(set(Counter(row["mood"] for row in rows).values())) == 1
    model_id = trained(api, dataset_id=dataset["id"])
    for resource in ("jobs", "models", "metrics"):
        warnings = ok(api.get(f"/{resource}/{model_id}"))["warnings"]
        assert "resampled_dataset" in [warning["code"] for warning in warnings]


@pytest.mark.parametrize(
    ("fields", "status", "code"),
    [
        ({"resampler": "smoke"}, 422, "unknown_resampler"),
        ({"resampler": {"name": "smote", "params": {"k": 1}}}, 422, "unknown_parameter"),
        ({"resampler": {"name": "smote", "parms": {}}}, 422, "unknown_field"),
        ({"resampler": None}, 422, "invalid_field"),
        ({"target": "spend"}, 422, "invalid_target"),
        ({"target": "lefty"}, 422, "unknown_column"),
        ({"weight": "ratio"}, 422, "invalid_weight"),
        ({"algorithm": "auto"}, 422, "unknown_field"),
        ({"dataset_id": "none"}, 404, "dataset_not_found"),
    ],
)
def test_a_bad_request_queues_nothing(api, source, fields, status, code):
    newest = ok(api.get("/jobs?limit=1"))
    request = {"dataset_id": source["id"], "target": "left", "resampler": "smote"}
    error_detail(api.post("/resample", json=request | fields), status, code)
    assert ok(api.get("/jobs?limit=1")) == newest


def test_a_key_gives_one_job(api, source):
    request = {"dataset_id": source["id"], "target": "left", "resampler": "random_over"}
    key = {"Idempotency-Key": "balance"}
    first, again = (ok(api.post("/resample", json=request, headers=key), 202) for _ in range(2))
    assert first["id"] == again["id"]
    error_detail(api.post("/train", json=request, headers=key), 422, "idempotency_key_reused")
    assert finished(api, first["id"])["status"] == "succeeded"


def test_a_download_is_the_same_table_and_holds_no_formula(api, source):
    dataset, rows = resampled(api, source, resampler="smote")
    reply = api.get(f"/datasets/{dataset['id']}/download")
    notes = [row["'=note"] for row in read_csv(reply)]
    assert notes[:4] == ["'=1+1", "''=1+1", "'@sum", "'-x"]
    again = ok(api.post("/datasets", content=reply.content), 201)
    assert again["columns"] == dataset["columns"]
    assert all_items(api, f"/datasets/{again['id']}/rows") == rows

    parquet = api.get(f"/datasets/{dataset['id']}/download?format=parquet")
    stored = pq.read_table(io.BytesIO(parquet.content))
    for name in ("=note", "spend"):
        assert stored[name].to_pylist() == [row[name] for row in rows]
    error_detail(api.get(f"/datasets/{dataset['id']}/download?format=xls"), 422, "invalid_field")
    error_detail(api.get("/datasets/none/download"), 404, "dataset_not_found")


@pytest.mark.parametrize("end", ["published", "cancelled", "failed", "lost"])
def test_only_a_published_attempt_leaves_files(tmp_path, end):
    backend = Backend(Settings(data_dir=tmp_path))
    with closing(backend.database) as database:
        migrate(database)
        fields = {"target": "left", "resampler": "random_over"}
        upload = uploads.read_upload(
            backend, Body(EXAMPLE_CSV.encode()), ReadOptions(), None, tmp_path
        )
        with uploads.storing_upload(backend, upload) as session:
            fields = {"id": "job", "request": fields, "details": {}, "warnings": []}
            session.add(JobRecord(kind="resample", dataset_id=upload.record.id, **fields))
        queue = Queue(database, backend.settings)
        job = queue.claim()
        success = resample.run(backend, job, FitContext())
        folder = tmp_path / "storage/datasets" / success.details["result_dataset_id"]
        sweep_pending(database, backend.storage)
        assert folder.exists()

        if end == "cancelled":
            with database.write() as session:
                cancel(session, job.id)
        elif end == "failed":
            queue.fail(job, Failure("job_timeout", "too slow"))
        elif end == "lost":
            queue.retry(job, "its process died")
        assert queue.publish(job, success) == (end == "published")
        sweep_pending(database, backend.storage)
        assert folder.exists() == (end == "published")
