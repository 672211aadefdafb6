"""What making a backup and restoring one share.

A backup is an uncompressed zip of the database and of each dataset's files under their names in
storage. The zip's own checksums show damage. The database's schema version is the backup's version
too, so a change to this layout needs a migration, if only an empty one.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy.exc import SQLAlchemyError

from woodlot_service.database.engine import database_url
from woodlot_service.errors import StartupError
from woodlot_service.settings import Settings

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
