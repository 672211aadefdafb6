"""Backs up a running SQLite service to one zip file, and restores it.

A backup is an uncompressed zip of the database and of each dataset's files, under their paths in
storage. The zip's checksums detect damage. The database's schema version is also the backup's
version, so a change to this layout needs a migration, even an empty one.
"""

import re
import shutil
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from sqlalchemy import URL, delete, inspect, text
from sqlalchemy.exc import SQLAlchemyError

from woodlot_service.errors import StartupError
from woodlot_service.jobs.queue import requeue_running
from woodlot_service.settings import MEGABYTE, Settings
from woodlot_service.storage.database import SQLITE_BUSY_SECONDS, Database, database_url
from woodlot_service.storage.disk import sync
from woodlot_service.storage.files import FileStorage
from woodlot_service.storage.migrate import migrate
from woodlot_service.storage.pending import DATASETS, dataset_folder
from woodlot_service.storage.tables import PendingDatasetRecord
from woodlot_service.utils import atomic_write

_DATABASE_ENTRY = "woodlot.db"
_DATASET_ENTRY = re.compile(rf"{DATASETS}/(\w+)/(\w[\w.]*)")


def back_up(settings: Settings, target: Path) -> int:
    """Write a backup without stopping the service, and return the number of datasets in it."""
    with _as_startup_error("no backup was made"):
        database = _database_file(settings)
        if not database.is_file():
            raise StartupError(f"there is no database at {database}; check WOODLOT_DATA_DIR")
        if target.exists():
            raise StartupError(f"{target} exists already; name a new file")
        if not target.parent.is_dir():
            raise StartupError(f"there is no folder {target.parent}")
        storage = FileStorage(settings)
        # A dataset's files are complete before its row commits, and never change. Deletions are
        # blocked from before the snapshot, so every dataset in the snapshot can be copied.
        with (
            atomic_write(target) as temporary,
            ZipFile(temporary, "x") as backup,
            storage.blocking_deletions(),
        ):
            snapshot = temporary.with_name(_DATABASE_ENTRY)
            _take_snapshot(database, snapshot)
            ids = _dataset_ids(snapshot)
            backup.write(snapshot, _DATABASE_ENTRY)
            snapshot.unlink()
            for dataset_id in ids:
                _add_dataset(backup, storage, dataset_id)
        sync(target.parent)
    return len(ids)


def restore(settings: Settings, source: Path) -> int:
    """Restore a backup into an empty data directory, and return the number of datasets.

    The database file appears last, so a service never starts on a partial restore.
    """
    with _as_startup_error("nothing was restored"):
        database, storage = _database_file(settings), FileStorage(settings)
        storage.prepare()
        _check_empty(database, storage)
        try:
            with ZipFile(source) as backup:
                return _unpack(backup, settings, database, storage)
        except (BadZipFile, EOFError, NotImplementedError, zlib.error) as error:
            raise StartupError(f"{source} is damaged, or is not a backup: {error}") from error


def _take_snapshot(database: Path, snapshot: Path) -> None:
    """Copy the database in one read transaction, which blocks no writer and omits free pages."""
    with closing(sqlite3.connect(database, timeout=SQLITE_BUSY_SECONDS)) as connection:
        connection.execute("VACUUM INTO ?", [str(snapshot.absolute())])


def _add_dataset(backup: ZipFile, storage: FileStorage, dataset_id: str) -> None:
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


def _check_empty(database: Path, storage: FileStorage) -> None:
    # SQLite would apply another database's leftover log to the restored file.
    for path in (database, Path(f"{database}-wal"), Path(f"{database}-journal")):
        if path.exists():
            raise StartupError(
                f"{path} exists, and restoring would lose what it holds; set WOODLOT_DATA_DIR to "
                "an empty folder, or stop the service and move its data away"
            )
    if storage.names_in(DATASETS):
        raise StartupError(
            "the storage holds datasets already; set WOODLOT_STORAGE_URL to an empty place, or "
            f"move its folder {DATASETS!r} away"
        )


def _unpack(backup: ZipFile, settings: Settings, database: Path, storage: FileStorage) -> int:
    if _DATABASE_ENTRY not in backup.namelist():
        raise BadZipFile(f"it holds no {_DATABASE_ENTRY}")
    with ExitStack() as undo:
        with atomic_write(database) as temporary:
            with backup.open(_DATABASE_ENTRY) as source, temporary.open("xb") as sink:
                shutil.copyfileobj(source, sink, MEGABYTE)
            # Check the version first, because another release's backup may have another layout.
            _prepare_database(settings, temporary)
            ids, files = _dataset_ids(temporary), _dataset_files(backup)
            if missing := [dataset_id for dataset_id in ids if dataset_id not in files]:
                raise BadZipFile(f"it lacks the files of dataset {missing[0]}")
            for dataset_id in ids:
                folder = dataset_folder(dataset_id)
                undo.callback(storage.delete, folder)
                for name in files[dataset_id]:
                    with (
                        backup.open(f"{folder}/{name}") as source,
                        storage.create(folder, name) as sink,
                    ):
                        shutil.copyfileobj(source, sink, MEGABYTE)
        sync(database.parent)
        undo.pop_all()
    return len(ids)


def _dataset_files(backup: ZipFile) -> dict[str, list[str]]:
    """The file names of each dataset. Any other entry makes the backup invalid."""
    files: dict[str, list[str]] = {}
    for entry in backup.namelist():
        if match := _DATASET_ENTRY.fullmatch(entry):
            files.setdefault(match[1], []).append(match[2])
        elif entry != _DATABASE_ENTRY:
            raise BadZipFile(f"it holds {entry!r}")
    return files


def _prepare_database(settings: Settings, file: Path) -> None:
    """Check and migrate the database, and release the leases that its old processes held."""
    url = URL.create("sqlite", database=str(file)).render_as_string()
    with closing(Database(settings.model_copy(update={"database_url": url}))) as database:
        with database.read() as session:
            integrity = session.scalar(text("PRAGMA integrity_check(1)"))
        if integrity != "ok":
            raise BadZipFile(f"its database is corrupt ({integrity})")
        if not inspect(database.engine).has_table("alembic_version"):
            raise BadZipFile("its database is not Woodlot's")
        migrate(database)
        with database.write() as session:
            requeue_running(session)
            session.execute(delete(PendingDatasetRecord))
        # Closing also checkpoints, but hides a failure such as a full disk.
        with closing(database.engine.raw_connection()) as connection:
            connection.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _database_file(settings: Settings) -> Path:
    url = database_url(settings)
    if url.get_backend_name() != "sqlite" or url.database is None:
        raise StartupError(
            "WOODLOT_DATABASE_URL is not a SQLite file; use that database's own backup tools"
        )
    return Path(url.database).absolute()


def _dataset_ids(database: Path) -> list[str]:
    with closing(sqlite3.connect(database)) as connection:
        return [id for (id,) in connection.execute("SELECT id FROM datasets ORDER BY serial")]


@contextmanager
def _as_startup_error(summary: str) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error, SQLAlchemyError) as error:
        raise StartupError(f"{summary}: {error}") from error
