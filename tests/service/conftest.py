"""A migrated, empty database, for tests that run no server."""

from contextlib import closing

import pytest

from tests.servers import settings_of
from woodlot_service.storage.database import Database
from woodlot_service.storage.migrate import migrate


@pytest.fixture
def settings(tmp_path):
    return settings_of(tmp_path, job_attempts=2, lease_seconds=3600)


@pytest.fixture
def database(settings):
    with closing(Database(settings)) as database:
        migrate(database)
        yield database
