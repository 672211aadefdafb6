"""Restores a backup into an empty place. The database comes last, so a service never sees half."""

import re
import shutil
import zlib
from contextlib import ExitStack, closing
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from sqlalchemy import URL, delete, inspect, text

from woodlot_service.backups.files import (
    DATABASE_ENTRY,
    database_file,
    dataset_ids,
    failing_as,
)
from woodlot_service.database.engine import Database
from woodlot_service.database.migrate import migrate
from woodlot_service.database.tables import DraftRecord
from woodlot_service.datasets.drafts import DATASETS, dataset_folder
from woodlot_service.disk import sync
from woodlot_service.errors import StartupError
from woodlot_service.jobs.queue import requeue_running
from woodlot_service.settings import MEGABYTE, Settings
from woodlot_service.storage import Storage
from woodlot_service.whole_files import appearing_whole

_DATASET_ENTRY = re.compile(rf"{DATASETS}/(\w+)/(\w[\w.]*)")


def restore(settings: Settings, source: Path) -> int:
    """Returns the number of datasets restored."""
    with failing_as("nothing was restored"):
        database, storage = database_file(settings), Storage(settings)
        storage.prepare()
        _refuse_if_occupied(database, storage)
        try:
            with ZipFile(source) as backup:
                return _unpack(backup, settings, database, storage)
        except (BadZipFile, EOFError, NotImplementedError, zlib.error) as error:
            raise StartupError(f"{source} is damaged, or is not a backup: {error}") from error


def _refuse_if_occupied(database: Path, storage: Storage) -> None:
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


def _unpack(backup: ZipFile, settings: Settings, database: Path, storage: Storage) -> int:
    if DATABASE_ENTRY not in backup.namelist():
        raise BadZipFile(f"it holds no {DATABASE_ENTRY}")
    with ExitStack() as undo:
        with appearing_whole(database) as draft:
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
            session.execute(delete(DraftRecord))
        # Closing would drop a failure to move the log into the file, as on a full disk.
        with closing(database.engine.raw_connection()) as connection:
            connection.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)")
