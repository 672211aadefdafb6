"""What a monitor logs, from every route, and what happens when its log cannot be written."""

import asyncio
import io
import shutil
import time
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sqlalchemy import func, select, text, update

from tests.api import NEW_ROWS, POLICIES, as_csv, error_detail, ok, run_job, trained
from tests.servers import settings_of, until
from woodlot.monitoring.keys import hash_keys
from woodlot_service.backend import Backend
from woodlot_service.models.cache import ServedModel
from woodlot_service.models.store import get_model, load_model
from woodlot_service.monitors.log import open_log
from woodlot_service.monitors.recording import ScoredChunk, to_segments
from woodlot_service.monitors.schemas import MonitorBody
from woodlot_service.monitors.segments import KEY_COLUMN
from woodlot_service.monitors.store import create_monitor
from woodlot_service.monitors.upkeep import tidy_logs
from woodlot_service.monitors.watches import Watches
from woodlot_service.monitors.writer import LogWriter
from woodlot_service.reports.reference import model_reference
from woodlot_service.settings import Settings
from woodlot_service.storage.migrate import migrate
from woodlot_service.storage.tables import JobRecord, SegmentRecord


@pytest.fixture(scope="module")
def backend(server):
    backend = Backend(settings_of(server.data_dir, monitor_buffer_mb=1))
    with closing(backend.database):
        yield backend


@pytest.fixture
def watch(api):
    """Creates monitors, and deletes them after the test."""
    ids = []

    def create(reference, key="customer", **fields):
        request = {"model_id": reference, "key": key} | fields
        ids.append(ok(api.post("/monitors", json=request), 201)["id"])
        return ids[-1]

    yield create
    for id in ids:
        api.delete(f"/monitors/{id}")


@pytest.fixture
def logged(api, backend):
    """Reads a monitor's cells and outputs, in order."""

    def read(monitor_id):
        ok(api.get(f"/monitors/{monitor_id}"))  # The process writes its buffer before it answers.
        rows = []
        with open_log(backend.database, monitor_id) as log:
            for segment in log.predictions:
                cells = log.cells(segment)
                assert (log.keys(segment) == hash_keys(cells[KEY_COLUMN])).all()
                columns = cells.to_pydict() | log.outputs(segment)._asdict()
                columns |= {"time": log.times(segment), "key": columns.pop(KEY_COLUMN)}
                given = {name: cells for name, cells in columns.items() if cells is not None}
                rows += [
                    {name: cells[row] for name, cells in given.items()}
                    for row in range(segment.n_rows)
                ]
        return sorted(rows, key=lambda row: row["time"])

    return read


def predict(api, reference, rows, **options):
    return ok(api.post("/predict", json={"model_id": reference, "rows": rows} | options))


def keyed(*keys):
    return [NEW_ROWS[1] | {"customer": key} for key in keys]


def column(rows, name="key"):
    return [row[name] for row in rows]


def copy_of(api, model_id):
    return ok(api.post("/models", content=api.get(f"/models/{model_id}/download").content), 201)[
        "id"
    ]


def n_segments(backend, monitor_id):
    with backend.database.read() as session:
        return session.scalar(select(func.count()).where(SegmentRecord.monitor_id == monitor_id))


@contextmanager
def locked(database):
    with database.write() as session:
        session.execute(text("SELECT 1" if database.sqlite_file else "LOCK log_segments"))
        yield


def test_a_monitor_is_created_once_listed_and_deleted_with_its_log(api, model_id, backend, logged):
    request = {"json": {"model_id": model_id, "key": "id"}, "headers": {"Idempotency-Key": "watch"}}
    monitor = ok(api.post("/monitors", **request), 201)
    assert ok(api.post("/monitors", **request), 201) == monitor
    assert ok(api.get("/monitors"))["items"][0] == monitor
    assert (monitor["keep_days"], monitor["lost"]) == (400, 0)
    predict(api, model_id, NEW_ROWS)
    assert len(logged(monitor["id"])) == len(NEW_ROWS)
    assert api.delete(f"/monitors/{monitor['id']}").status_code == 204
    assert n_segments(backend, monitor["id"]) == 0
    error_detail(api.delete(f"/monitors/{monitor['id']}"), 404, "monitor_not_found")


@pytest.mark.parametrize(
    "fields", [{"key": "Left"}, {"key": " "}, {"keep_days": 0}, {"keep_days": True}]
)
def test_bad_fields_are_named(api, model_id, fields):
    reply = api.post("/monitors", json={"model_id": model_id} | fields)
    assert next(iter(fields)) in error_detail(reply, 422, "invalid_field")


def test_every_route_logs_in_order_and_keeps_the_text_of_keys(api, model_id, watch, logged):
    predict(api, model_id, keyed("before"))
    monitor_id, query = watch(model_id), {"model_id": model_id}
    predict(api, model_id, keyed(7))
    predict(api, model_id, keyed(*"abcdef"))
    ok(api.post("/predict", params=query, content=as_csv(keyed("007", "1.10"))))
    pq.write_table(pa.Table.from_pylist(keyed(8.0)), parquet := io.BytesIO())
    ok(api.post("/predict", params=query, content=parquet.getvalue()))
    ok(api.post(f"/models/{model_id}/invocations", json={"dataframe_records": keyed("mlflow")}))
    inputs = [
        {"name": name, "datatype": "BYTES", "shape": [1], "data": [str(value)]}
        for name, value in keyed("v2")[0].items()
    ]
    ok(api.post(f"/v2/models/{model_id}/infer", json={"inputs": inputs}))
    many = [f"{number:06}" for number in range(15_000)]  # These take a request process.
    ok(api.post("/predict", params=query, content=as_csv(keyed(*many))))
    batch = as_csv([row | {"months": n} for n, row in enumerate(keyed("1.10", "1.1", "2.50"))])
    dataset_id = ok(api.post("/datasets", content=batch), 201)["id"]
    run_job(api, "/batch-predictions", model_id=model_id, dataset_id=dataset_id)
    rows = logged(monitor_id)
    before = ["7", *"abcdef", "007", "1.10", "8", "mlflow", "v2"]
    assert column(rows) == [*before, *many, "1.10", "1.1", "2.50"]
    assert set(rows[0]) == {"key", "months", "plan", "predicted", "scores", "time"}
    sent = [{"months": row["months"], "plan": row["plan"]} for row in rows[-5:]]
    assert column(rows[-5:], "scores") == predict(api, model_id, sent)["scores"]


def test_trials_evaluations_and_refused_requests_are_not_logged(
    api, model_id, dataset_id, watch, logged
):
    monitor_id, table = watch(model_id), {"model_id": model_id, "dataset_id": dataset_id}
    predict(api, model_id, keyed("trial"), log=False)
    run_job(api, "/batch-predictions", **table, log=False)
    run_job(api, "/evaluations", **table)
    bad_row = {"months": "many", "plan": "pro"}
    assert api.post("/predict", json={"model_id": model_id, "rows": [bad_row]}).is_client_error
    assert logged(monitor_id) == []


def test_the_log_has_what_was_answered_and_changes_no_reply(api, model_id, watch, logged, backend):
    rows = [*NEW_ROWS[:20], {"months": None, "plan": "new"}]
    reply = predict(api, model_id, rows, threshold=0.01)
    by_customer, by_months, keyless = (watch(model_id, key) for key in ("customer", "months", None))
    assert predict(api, model_id, rows, threshold=0.01) == reply
    log = logged(by_customer)
    assert [reply["classes"][index] for index in column(log, "predicted")] == reply["predictions"]
    assert column(log, "scores") == reply["scores"]
    assert column(log) == [row.get("customer") for row in rows]
    months = [row["months"] for row in rows]
    assert column(logged(by_months), "months") == months
    assert column(logged(by_months)) == [each and str(each) for each in months]
    for monitor_id, expected in ((by_customer, 1), (keyless, len(rows))):
        with open_log(backend.database, monitor_id) as stored:
            assert sum(each.n_without_key for each in stored.predictions) == expected


def test_totals_and_exposures_are_logged(api, claims_model, watch, logged):
    monitor_id = watch(claims_model)
    reply, rows = predict(api, claims_model, POLICIES[:3]), logged(monitor_id)
    assert column(rows, "predicted") == reply["predictions"]
    assert column(rows, "exposure") == column(POLICIES[:3], "years")


def test_the_columns_that_training_named_are_kept_but_not_the_target(api, watch, logged):
    validation = {"method": "time", "column": "spend"}
    model_id = trained(api, target="mood", validation=validation, slices=["left"])
    monitor_id = watch(model_id)
    reply = predict(api, model_id, [NEW_ROWS[1], {"months": 3, "plan": "pro"}])
    rows = logged(monitor_id)
    assert column(rows, "spend") == [str(NEW_ROWS[1]["spend"]), None]
    assert column(rows, "left") == [NEW_ROWS[1]["left"], None]
    assert "mood" not in rows[0]
    assert np.array(column(rows, "scores")).tolist() == reply["probabilities"]


def test_a_monitor_follows_its_alias_and_pins_what_it_needs(api, model_id, watch, logged):
    old, new = copy_of(api, model_id), copy_of(api, model_id)
    for alias in ("watched", "unwatched"):
        ok(api.put(f"/aliases/{alias}", json={"model_id": old}))
    on_alias, on_model = watch("watched"), watch(old)
    for reference in ("watched", "unwatched", old, new):
        predict(api, reference, keyed(reference))
    ok(api.put("/aliases/watched", json={"model_id": new}))
    for reference in ("watched", old, new):
        predict(api, reference, keyed(reference))
    assert column(logged(on_alias)) == ["watched", old, "watched", new]
    assert column(logged(on_model)) == ["watched", "unwatched", old, old]
    api.delete("/aliases/unwatched")
    assert on_alias in error_detail(api.delete("/aliases/watched"), 409, "alias_in_use")
    for monitor_id in (on_model, on_alias):
        assert monitor_id in error_detail(api.delete(f"/models/{old}"), 409, "model_in_use")
        api.delete(f"/monitors/{monitor_id}")
    for path in ("/aliases/watched", f"/models/{old}", f"/models/{new}"):
        assert api.delete(path).status_code == 204


@pytest.mark.parametrize("end", [{"status": "failed"}, {"status": "cancelled"}, {"attempt": 2}])
def test_only_the_attempt_that_succeeded_is_logged(
    api, model_id, dataset_id, watch, logged, backend, end
):
    monitor_id = watch(model_id)
    job = run_job(api, "/batch-predictions", model_id=model_id, dataset_id=dataset_id)
    assert len(logged(monitor_id)) == 300
    with backend.database.write() as session:
        session.execute(update(JobRecord).filter_by(id=job["id"]).values(end))
    assert logged(monitor_id) == []
    tidy_logs(backend.database)
    assert n_segments(backend, monitor_id) == 0


def test_merging_keeps_the_rows_and_adds_up_their_counts(api, model_id, watch, logged, backend):
    monitor_id, model = watch(model_id), load_model(backend, model_id)
    for start in range(0, 30, 10):
        predict(api, model_id, NEW_ROWS[start : start + 10])
        before = logged(monitor_id)
    tidy_logs(backend.database)
    assert logged(monitor_id) == before
    with open_log(backend.database, monitor_id) as log:
        assert len(log.predictions) < 3
        counts = sum(map(log.stored_bin_counts, log.predictions))
    features, _ = model.schema.encode_rows(NEW_ROWS[:30])
    expected = model.reference.count(features, model.score(features).outputs)
    np.testing.assert_array_equal(counts, expected.values.ravel())


def test_predictions_go_on_while_the_log_is_locked(api, model_id, watch, logged, backend):
    monitor_id, keys = watch(model_id), []
    predict(api, model_id, keyed("loads the model"), log=False)
    with locked(backend.database):
        for number in range(12):
            keys.append(str(number))
            predict(api, model_id, keyed(number))
            time.sleep(0.1)
    assert column(logged(monitor_id)) == keys


def test_rows_beyond_the_buffer_are_counted_once_the_database_is_back(
    api, model_id, watch, logged, backend
):
    served, writer = ServedModel(model_id, load_model(backend, model_id)), LogWriter(backend)
    scored = served.model.score(served.model.schema.encode_rows(NEW_ROWS)[0])

    def add(rows):
        watches = writer.watches.of(model_id, model_id)
        writer.add([ScoredChunk(time.time_ns(), watches, served, rows, scored)], 10_000)

    async def serve():
        async with writer.running():
            monitor_id = watch(model_id)  # Another process makes it.
            following = asyncio.create_task(writer.follow_changes())
            await asyncio.to_thread(until, lambda: writer.watches.of(model_id, model_id))
            following.cancel()
            with locked(backend.database):
                add([None] * len(NEW_ROWS))  # These cannot be converted.
                for _ in range(19):
                    add(NEW_ROWS)
        return monitor_id

    monitor_id = asyncio.run(serve())
    (n_requests,) = set(Counter(column(logged(monitor_id))).values())
    assert 0 < n_requests < 10
    report = ok(api.get(f"/monitors/{monitor_id}"))
    assert report["lost"] == (20 - n_requests) * len(NEW_ROWS)
    assert "rows_lost" in [alert["code"] for alert in report["alerts"]]
    assert ok(api.get(f"/monitors/{monitor_id}", params={"to": "2001-01-01"}))["alerts"] == []


def test_the_first_releases_database_is_migrated_and_its_models_are_logged(tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "released/0.1.0/data", tmp_path / "data")
    backend = Backend(Settings(data_dir=tmp_path / "data"))
    with closing(database := backend.database):
        migrate(database)
        monitor = create_monitor(database, MonitorBody(model_id="churn", key="id"), None)
        model_id = get_model(database, "churn").id
        served = ServedModel(model_id, model := load_model(backend, model_id))
        reference, rows = model_reference(backend, model_id), [model.schema.blank_row() | {"id": 7}]
        features, watches = model.schema.encode_rows(rows)[0], Watches.load(database)
        scored = model.score(features)
        chunk = ScoredChunk(time.time_ns(), watches.of("churn", model_id), served, rows, scored)
        records = to_segments(database, [chunk])
        with database.write() as session:
            session.add_all(records)
        with open_log(database, monitor.id) as log:
            (segment,) = log.predictions
            assert log.cells(segment, [KEY_COLUMN]).to_pydict() == {KEY_COLUMN: ["7"]}
            expected = reference.count(features, scored.outputs).values.ravel()
            np.testing.assert_array_equal(log.stored_bin_counts(segment), expected)
