"""What the pages find after deletions, and among many tables. These need no browser."""

from contextlib import closing

import pytest
from sqlalchemy import delete

from tests.api import CSV, QUICK, ok, run_job
from tests.servers import settings_of
from woodlot_service.storage.database import Database
from woodlot_service.storage.tables import DatasetRecord, new_id


@pytest.mark.parametrize(
    ("path", "result", "shown_at"),
    [
        ("/train", "model", "models"),
        ("/evaluations", "metrics", "evaluations"),
        ("/batch-predictions", "dataset", "jobs"),
        ("/resample", "dataset", "datasets"),
    ],
)
def test_a_jobs_page_outlives_its_result(api, dataset_id, model_id, path, result, shown_at):
    requests = {"/train": QUICK, "/resample": {"target": "left", "resampler": "random_under"}}
    job = run_job(api, path, dataset_id=dataset_id, **requests.get(path, {"model_id": model_id}))
    before = api.get(f"/ui/jobs/{job['id']}", follow_redirects=True)
    assert (before.status_code, before.url.path.split("/")[2]) == (200, shown_at)
    assert "Its result has been deleted." not in before.text

    assert api.delete(job["links"][result]).status_code == 204
    after = api.get(f"/ui/jobs/{job['id']}")
    assert after.status_code == 200
    assert "succeeded</h1>" in after.text
    assert "Its result has been deleted." in after.text


def test_tables_that_jobs_made_do_not_crowd_out_uploaded_ones(api, server, model_id):
    uploaded = ok(api.post("/datasets", content=CSV), 201)["id"]
    job = run_job(api, "/batch-predictions", model_id=model_id, dataset_id=uploaded)
    ids = [new_id() for _ in range(100)]
    with closing(Database(settings_of(server.data_dir))) as database:
        with database.write() as session:
            session.add_all(DatasetRecord(id=id, rows=1, columns=[], warnings=[]) for id in ids)
        try:
            choices = api.get(f"/ui/models/{model_id}/score").text
        finally:
            with database.write() as session:
                session.execute(delete(DatasetRecord).where(DatasetRecord.id.in_(ids)))
    assert uploaded in choices
    assert job["result_dataset_id"] not in choices
