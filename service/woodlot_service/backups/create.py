"""Makes a backup, without stopping or writing to the service's database."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from zipfile import ZipFile

from woodlot_service.backups.files import (
    DATABASE_ENTRY,
    database_file,
    dataset_ids,
    failing_as,
)
from woodlot_service.database.engine import SQLITE_BUSY_SECONDS
from woodlot_service.datasets.drafts import dataset_folder
from woodlot_service.disk import sync
from woodlot_service.errors import StartupError
from woodlot_service.settings import MEGABYTE, Settings
from woodlot_service.storage import Storage
from woodlot_service.whole_files import appearing_whole


def back_up(settings: Settings, target: Path) -> int:
    """Returns the number of datasets in the backup."""
    with failing_as("no backup was made"):
        database = database_file(settings)
        if not database.is_file():
            raise StartupError(f"there is no database at {database}; check WOODLOT_DATA_DIR")
        if target.exists():
            raise StartupError(f"{target} exists already; name a new file")
        if not target.parent.is_dir():
            raise StartupError(f"there is no folder {target.parent}")
        storage = Storage(settings)
        # Files are whole before their row commits and never change. With deletions put off from
        # before the snapshot, every dataset in it can still be copied.
        with (
            appearing_whole(target) as draft,
            ZipFile(draft, "x") as backup,
            storage.keeping_files(),
        ):
            snapshot = draft.with_name(DATABASE_ENTRY)
            _take_snapshot(database, snapshot)
            ids = dataset_ids(snapshot)
            backup.write(snapshot, DATABASE_ENTRY)
            snapshot.unlink()
            for dataset_id in ids:
                _add_dataset(backup, storage, dataset_id)
        sync(target.parent)
    return len(ids)


def _take_snapshot(database: Path, snapshot: Path) -> None:
    """One read transaction, which holds up no writer and leaves out deleted data."""
    with closing(sqlite3.connect(database, timeout=SQLITE_BUSY_SECONDS)) as connection:
        connection.execute("VACUUM INTO ?", [str(snapshot.absolute())])


def _add_dataset(backup: ZipFile, storage: Storage, dataset_id: str) -> None:
    folder = dataset_folder(dataset_id)
    names = storage.names_in(folder)
    if not names:
        raise StartupError(
            f"the files of dataset {dataset_id} are not in storage; check WOODLOT_STORAGE_URL, "
            "or delete that dataset"
        )
    for name in names:
        with (
            storage.open(folder, name) as source,
            backup.open(f"{folder}/{name}", "w", force_zip64=True) as sink,
        ):
            shutil.copyfileobj(source, sink, MEGABYTE)
