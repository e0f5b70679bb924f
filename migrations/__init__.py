"""The history of the stored format, applied with Alembic whenever a service starts."""

from alembic import command
from alembic.config import Config
from sqlalchemy import Engine, func, select

_ADVISORY_LOCK = 0x74696C65


def upgrade(engine: Engine) -> None:
    """Apply the missing revisions in one transaction. Of processes that start together, the first does the work."""
    with engine.connect() as connection:
        driver = connection.connection.dbapi_connection
        assert driver is not None
        if engine.dialect.name == "sqlite":
            # SQLite alters a table by copying and dropping it, which would touch its children. The switch works only
            # outside a transaction, and the connection is not used again.
            driver.cursor().execute("PRAGMA foreign_keys = OFF")
            connection.detach()
        with connection.begin():
            if engine.dialect.name == "postgresql":
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
                connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", __path__[0].replace("%", "%%"))
            command.upgrade(config, "head")
