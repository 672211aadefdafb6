"""Alembic scripts for the service database."""
