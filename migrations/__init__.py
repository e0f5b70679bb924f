"""The history of the stored format, applied with Alembic whenever a service starts."""

from sqlalchemy import Column, Connection, Engine, MetaData, PrimaryKeyConstraint, String, Table, func, inspect, select

HEAD = "0002"  # the latest revision

_ADVISORY_LOCK = 0x74696C65
_VERSION = Table(  # as Alembic makes it
    "alembic_version",
    MetaData(),
    Column("version_num", String(32), nullable=False),
    PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
)


class UnknownRevision(Exception):
    """The database was written by a later release."""


def upgrade(engine: Engine, schema: MetaData | None = None) -> None:
    """Apply the missing revisions in one transaction. Of processes that start together, the first does the work.

    Alembic takes a third of a second, so it is left out where there is nothing to migrate.
    An empty SQLite database is made from the `schema` that the revisions lead to, if that is given.
    """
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
            tables = inspect(connection).get_table_names()
            if schema and not tables and engine.dialect.name == "sqlite":
                schema.create_all(connection, checkfirst=False)
                _VERSION.create(connection)
                connection.execute(_VERSION.insert().values(version_num=HEAD))
            elif _VERSION.name not in tables or connection.scalar(_VERSION.select()) != HEAD:
                _migrate(connection)


def _migrate(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", __path__[0].replace("%", "%%"))
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise UnknownRevision(error) from None
