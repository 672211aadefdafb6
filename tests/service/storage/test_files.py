"""Where the service keeps its files, and that it leaves the operator's files alone."""

import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.api import CSV
from woodlot.schema import ReadOptions
from woodlot_service.backend import Backend
from woodlot_service.datasets.store import stored_table
from woodlot_service.datasets.uploads import read_upload, storing_upload
from woodlot_service.errors import ServiceError
from woodlot_service.http.bodies import Body
from woodlot_service.settings import Settings
from woodlot_service.storage.disk import Reserve, spooling_in
from woodlot_service.storage.migrate import migrate


def test_start_up_deletes_only_its_own_leftover_folders(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", None)  # This makes monkeypatch restore it.
    (tmp_path / "2025").mkdir()
    with spooling_in(tmp_path):
        left = Path(tempfile.gettempdir())
    left.mkdir()
    with spooling_in(tmp_path):
        assert not left.exists()
    assert list(tmp_path.iterdir()) == [tmp_path / "2025"]


def test_the_reserve_overwrites_no_file_of_the_operator(tmp_path):
    (tmp_path / "reserve").write_text("mine")
    Reserve(Settings(data_dir=tmp_path))
    assert (tmp_path / "reserve").read_bytes() == b"mine"


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    settings = Settings(data_dir="~/data", storage_url="~/tables", database_url="sqlite:///~/x.db")
    with closing(Backend(settings).database) as database:
        migrate(database)
    assert {path.name for path in tmp_path.iterdir()} == {"data", "tables", "x.db"}


def test_only_a_missing_dataset_file_becomes_a_404(tmp_path):
    backend = Backend(Settings(data_dir=tmp_path))
    with closing(backend.database) as database:
        migrate(database)
        upload = read_upload(backend, Body(CSV), ReadOptions(), None, tmp_path)
        with storing_upload(backend, upload):
            dataset_id = upload.record.id
        with pytest.raises(FileNotFoundError), stored_table(backend, dataset_id):
            tempfile.TemporaryFile(dir=tmp_path / "removed").close()
        with pytest.raises(ServiceError, match="WOODLOT_STORAGE_URL"):  # noqa: PT012, SIM117
            with stored_table(backend, dataset_id) as table:
                shutil.rmtree(tmp_path / "storage/datasets")
                table.read()
