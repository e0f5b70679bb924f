"""Alembic runs this file. `upgrade` supplies the connection, and owns its transaction."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
