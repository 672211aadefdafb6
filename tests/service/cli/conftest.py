"""The commands are tested with the client's fixtures."""

from tests.service.client.conftest import client, pauses, relay, table, vacant_url, woodlot

__all__ = ["client", "pauses", "relay", "table", "vacant_url", "woodlot"]
