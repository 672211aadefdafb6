"""A SQLite service's state as one zip file: making it while the service runs, and restoring it."""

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

# MERGED from woodlot_service.backups.files:
# What making a backup and restoring one share.
#
# A backup is an uncompressed zip of the database and of each dataset's files under their names in
# storage. The zip's own checksums show damage. The database's schema version is the backup's
# version too, so a change to this layout needs a migration, if only an empty one.


DATABASE_ENTRY = "woodlot.db"


def database_file(settings: Settings) -> Path:
    url = database_url(settings)
    if url.get_backend_name() != "sqlite" or url.database is None:
        raise StartupError(
            "WOODLOT_DATABASE_URL is not a SQLite file; use that database's own backup tools"
        )
    return Path(url.database).absolute()


def dataset_ids(database: Path) -> list[str]:
    with closing(sqlite3.connect(database)) as connection:
        return [id for (id,) in connection.execute("SELECT id FROM datasets ORDER BY serial")]


@contextmanager
def failing_as(summary: str) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error, SQLAlchemyError) as error:
        raise StartupError(f"{summary}: {error}") from error


# MERGED from woodlot_service.backups.create:
# Makes a backup, without stopping or writing to the service's database.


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
        storage = FileStorage(settings)
        # Files are whole before their row commits and never change. With deletions put off from
        # before the snapshot, every dataset in it can still be copied.
        with (
            atomic_write(target) as draft,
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


# MERGED from woodlot_service.backups.restore:
# Restores a backup into an empty place. The database comes last, so a service never sees half.


_DATASET_ENTRY = re.compile(rf"{DATASETS}/(\w+)/(\w[\w.]*)")


def restore(settings: Settings, source: Path) -> int:
    """Returns the number of datasets restored."""
    with failing_as("nothing was restored"):
        database, storage = database_file(settings), FileStorage(settings)
        storage.prepare()
        _refuse_if_occupied(database, storage)
        try:
            with ZipFile(source) as backup:
                return _unpack(backup, settings, database, storage)
        except (BadZipFile, EOFError, NotImplementedError, zlib.error) as error:
            raise StartupError(f"{source} is damaged, or is not a backup: {error}") from error


def _refuse_if_occupied(database: Path, storage: FileStorage) -> None:
    # SQLite would apply a log that another database left to the restored one.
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
    if DATABASE_ENTRY not in backup.namelist():
        raise BadZipFile(f"it holds no {DATABASE_ENTRY}")
    with ExitStack() as undo:
        with atomic_write(database) as draft:
            with backup.open(DATABASE_ENTRY) as source, draft.open("xb") as sink:
                shutil.copyfileobj(source, sink, MEGABYTE)
            _make_ready(settings, draft)  # First, since another release's backup may differ.
            ids, files = dataset_ids(draft), _dataset_files(backup)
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
    """The names of each dataset's files. No other entry is ever unpacked."""
    files: dict[str, list[str]] = {}
    for entry in backup.namelist():
        if match := _DATASET_ENTRY.fullmatch(entry):
            files.setdefault(match[1], []).append(match[2])
        elif entry != DATABASE_ENTRY:
            raise BadZipFile(f"it holds {entry!r}")
    return files


def _make_ready(settings: Settings, file: Path) -> None:
    """Check the database, bring it up to date, and drop the claims of processes that are gone."""
    url = URL.create("sqlite", database=str(file)).render_as_string()
    with closing(Database(settings.model_copy(update={"database_url": url}))) as database:
        with database.read() as session:
            verdict = session.scalar(text("PRAGMA integrity_check(1)"))
        if verdict != "ok":
            raise BadZipFile(f"its database is corrupt ({verdict})")
        if not inspect(database.engine).has_table("alembic_version"):
            raise BadZipFile("its database is not Woodlot's")
        migrate(database)
        with database.write() as session:
            requeue_running(session)
            session.execute(delete(PendingDatasetRecord))
        # Closing would drop a failure to move the log into the file, as on a full disk.
        with closing(database.engine.raw_connection()) as connection:
            connection.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)")
