"""`woodlot backup` and `woodlot restore`, on a running service and with damaged files."""

import os
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from zipfile import ZipFile

import pytest
from typer.testing import CliRunner

from tests.api import CSV, ROWS, all_items, finished, ok
from tests.servers import Server
from tests.service.faults.stores import open_stores
from woodlot_service.cli import app
from woodlot_service.storage.tables import DatasetRecord
from woodlot_service.utils import atomic_write

pytestmark = pytest.mark.slow


def run(data_dir, *arguments, **variables):
    variables["WOODLOT_DATA_DIR"] = str(data_dir)
    return CliRunner().invoke(app, list(map(str, arguments)), env=variables, catch_exceptions=False)


def succeed(*arguments):
    result = run(*arguments)
    assert result.exit_code == 0, result.output


def error_output(*arguments, **variables):
    result = run(*arguments, **variables)
    assert result.exit_code == 1, result.output
    return result.output


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def backup(deployment, stored, tmp_path):
    succeed(deployment.data_dir, "backup", tmp_path / "backup.zip")
    return tmp_path / "backup.zip"


def test_a_restored_service_answers_the_same_and_reruns_its_jobs(
    deployment, stored, served, tmp_path
):
    def answers(api):
        paths = [f"/metrics/{served}", f"/metrics/{served}/scores", f"/models/{served}/download"]
        return (
            ok(api.post("/predict", json={"model_id": served, "rows": ROWS})),
            all_items(api, "/datasets"),
            all_items(api, f"/datasets/{stored}/rows"),
            [api.get(path).raise_for_status().content for path in paths],
        )

    monitor = {"model_id": served, "key": "customer"}
    path = deployment.api.post("/monitors", json=monitor).headers["location"]
    ok(deployment.api.post("/predict", json={"model_id": served, "rows": ROWS}))
    ok(deployment.api.post(f"{path}/outcomes", json={"rows": ROWS[:100]}))
    report = ok(deployment.api.get(path))
    assert (report["predictions"], report["labelled"]) == (len(ROWS), 100)

    job_id, child = deployment.hold_a_job()
    succeed(deployment.data_dir, "backup", tmp_path / "backup.zip")
    child.resume()
    assert deployment.status_and_attempts(job_id) == ("succeeded", 1)

    succeed(tmp_path / "new", "restore", tmp_path / "backup.zip")
    with Server(tmp_path / "new", job_attempts=1) as restored:
        assert ok(restored.client.get(path)) == report
        assert deployment.api.delete(path).status_code == 204
        assert answers(restored.client) == answers(deployment.api)
        job = finished(restored.client, job_id)
        assert (job["status"], job["attempts"]) == ("succeeded", 2)
        assert ok(restored.client.get(f"/metrics/{job_id}")) == ok(
            deployment.api.get(f"/metrics/{job_id}")
        )
    assert (tmp_path / "new/storage/datasets" / stored / "source").read_bytes() == CSV


def test_backups_are_consistent_while_datasets_are_added_and_deleted(deployment, tmp_path):
    api, done = deployment.api, threading.Event()

    def churn():
        dataset_id = ok(api.post("/datasets", content=CSV), 201)["id"]
        while not done.is_set():
            request = {"dataset_id": dataset_id, "target": "left", "resampler": "random_over"}
            job = finished(api, ok(api.post("/resample", json=request), 202)["id"])
            for old_id in (dataset_id, job["result_dataset_id"]):
                assert api.delete(f"/datasets/{old_id}").status_code == 204
            dataset_id = ok(api.post("/datasets", content=CSV), 201)["id"]

    deployment.ready_child()
    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(churn) for _ in range(3)]
        try:
            for number in range(5):
                succeed(deployment.data_dir, "backup", tmp_path / f"{number}.zip")
                succeed(tmp_path / str(number), "restore", tmp_path / f"{number}.zip")
                with closing(open_stores(tmp_path / str(number))) as restored:
                    assert restored.folders() == restored.values(DatasetRecord.id)
        finally:
            done.set()
        for client in clients:
            client.result()


def test_a_dataset_deleted_during_a_backup_keeps_its_files_until_the_end(deployment, stored):
    with deployment.stores.storage.blocking_deletions():
        assert deployment.api.delete(f"/datasets/{stored}").status_code == 204
        deployment.worker.until_logged(f"{stored} waits for the next sweep")
        assert stored in deployment.stores.folders()
    deployment.stores.until_clean()
    assert stored not in deployment.stores.folders()


def test_a_backup_is_refused_rather_than_partial_or_destructive(deployment, backup, tmp_path):
    before, new = files_in(tmp_path), tmp_path / "new.zip"
    assert "exists already" in error_output(deployment.data_dir, "backup", backup)
    assert "no folder" in error_output(deployment.data_dir, "backup", tmp_path / "absent/new.zip")
    assert "no database" in error_output(tmp_path, "backup", new)
    elsewhere = {"WOODLOT_STORAGE_URL": str(tmp_path / "empty")}
    assert "not in storage" in error_output(deployment.data_dir, "backup", new, **elsewhere)
    assert "not a SQLite" in error_output(
        tmp_path, "backup", new, WOODLOT_DATABASE_URL="postgresql://"
    )
    assert files_in(tmp_path) == before


def test_a_file_appears_without_hard_links_and_never_replaces_another(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "link")  # As on exFAT, and on many network shares.
    target = tmp_path / "backup.zip"
    with atomic_write(target) as draft:
        draft.write_text("first")
        assert not target.exists()
    with pytest.raises(FileExistsError), atomic_write(target) as draft:
        draft.write_text("second")
    assert files_in(tmp_path) == {target: b"first"}


def test_restoring_never_replaces_anything(backup, tmp_path):
    destination = tmp_path / "place"
    succeed(destination, "restore", backup)
    before = files_in(destination)
    assert "woodlot.db exists" in error_output(destination, "restore", backup)
    shared = {"WOODLOT_STORAGE_URL": str(destination / "storage")}
    assert "holds datasets" in error_output(tmp_path / "other", "restore", backup, **shared)
    assert files_in(destination) == before


def test_a_damaged_backup_is_refused_and_leaves_nothing(backup, stored, tmp_path):
    whole = backup.read_bytes()
    with ZipFile(backup) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    database = entries["woodlot.db"]

    def zipped(changes):
        with ZipFile(tmp_path / "changed.zip", "w") as archive:
            for name, data in (entries | changes).items():
                if data is not None:
                    archive.writestr(name, data)
        return (tmp_path / "changed.zip").read_bytes()

    def flipped(position):
        return whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :]

    newer = tmp_path / "newer.db"
    newer.write_bytes(database)
    with closing(sqlite3.connect(newer)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")

    cases = [
        (CSV, "not a backup"),
        (whole[: len(whole) // 2], "damaged"),
        (flipped(len(database) // 2), "CRC"),
        (flipped(whole.rindex(CSV)), "CRC"),
        (zipped({"woodlot.db": None}), "holds no woodlot.db"),
        (zipped({"woodlot.db": CSV}), "not a database"),
        (zipped({"woodlot.db": database[:-4096]}), "malformed"),
        (zipped({"woodlot.db": newer.read_bytes()}), "newer release"),
        (zipped({name: None for name in entries if stored in name}), f"dataset {stored}"),
        (zipped({"datasets/../stray": CSV}), "stray"),
    ]
    destination = tmp_path / "place"
    for data, cause in cases:
        backup.write_bytes(data)
        assert cause in error_output(destination, "restore", backup)
        assert not files_in(destination)
    assert "No such file" in error_output(destination, "restore", tmp_path / "absent.zip")
    backup.write_bytes(whole)
    succeed(destination, "restore", backup)
