"""Runs the migrations inside the locked transaction that the service opens at start-up."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
