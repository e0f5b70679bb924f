"""Connections and transactions. All that differs between SQLite and PostgreSQL is here."""

import secrets
import sqlite3
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from pydantic_core import from_json, to_json
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, exc, func, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.orm import Session

from tilewright.kernels.errors import InvalidInput
from tilewright.migrations import UnknownRevision, upgrade
from tilewright.service.db.cache_invalidation import Changes, touched
from tilewright.service.db.tables import RevisionRow, Row

BUSY_TIMEOUT_S = 20.0
AWAY = (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError)  # or busy, full or read-only

_ENGINE = {
    "pool_size": 10,
    "max_overflow": 10,
    "json_serializer": lambda value: to_json(value).decode(),
    "json_deserializer": from_json,
}
# Without these, a server that has vanished from the network holds a request for many minutes.
_NETWORK_TIMEOUTS = {
    "connect_timeout": "5",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
}

A = ParamSpec("A")
T = TypeVar("T")


class Database:
    """An open store. `read` and `write` run a function in one transaction, and nothing else commits."""

    def __init__(self, url: str, create: bool = True) -> None:
        """Open the database and bring its schema up to date. Raises InvalidInput if that cannot be done."""
        self.changes = Changes()
        self._held: Connection | None = None
        self._held_lock = threading.Lock()
        try:
            address = make_url(url)
        except (ArgumentError, ValueError):
            raise InvalidInput("the database URL must be like sqlite:///FILE or postgresql://USER@HOST/NAME") from None
        try:
            self.engine = _engine(address, create)
            self._writer = self.engine.execution_options(writes=True)
            # A reader sees one moment, as it does on SQLite, so no row that it has been pointed to can be deleted.
            one_moment = {"isolation_level": "REPEATABLE READ"} if self.engine.dialect.name == "postgresql" else {}
            self._reader = self.engine.execution_options(**one_moment)
            self._unisolated = self.engine.execution_options(**dict.fromkeys(one_moment, "AUTOCOMMIT"))
            upgrade(self._writer, Row.metadata)
        except (DBAPIError, OSError) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            raise InvalidInput(f"cannot open the database {address}: {cause}") from None
        except UnknownRevision as error:
            raise InvalidInput(f"the database {address} was written by a later Tilewright: {error}") from None

    def read(self, work: Callable[Concatenate[Session, A], T], /, *args: A.args, **kwargs: A.kwargs) -> T:
        with Session(self._reader) as session:
            return work(session, *args, **kwargs)

    def read_unisolated(self, work: Callable[Concatenate[Session, A], T], /, *args: A.args, **kwargs: A.kwargs) -> T:
        """Like `read`, but on PostgreSQL a later statement may see later writes. Such reads take turns.

        They share one open connection and need no transaction, which saves three round trips, and the rollback at
        which the driver drops its prepared statements. If that connection has been lost, `read` does the work.
        """
        with self._held_lock:
            self._held = self._held or self._unisolated.connect()
            try:
                with Session(self._held) as session:
                    return work(session, *args, **kwargs)
            except DBAPIError as error:
                self._held.close()
                self._held = None
                if not error.connection_invalidated:
                    raise
        return self.read(work, *args, **kwargs)

    def write(self, work: Callable[Concatenate[Session, A], T], /, *args: A.args, **kwargs: A.kwargs) -> T:
        with Session(self._writer, expire_on_commit=False) as session, session.begin():
            result = work(session, *args, **kwargs)
            if topics := touched(session):
                _stamp(session, topics)
        self.changes.notice(topics)
        return result

    def snapshot(self) -> Connection:
        """Open a connection that sees one moment for as long as it is open."""
        return self._reader.connect()

    def close(self) -> None:
        with self._held_lock:
            if self._held:
                self._held.close()
            self._held = None
        self.engine.dispose()


def upsert(session: Session, table: type[Row]) -> postgresql.Insert | sqlite.Insert:
    """Return an INSERT that supports ON CONFLICT in the session's dialect."""
    return sqlite.insert(table) if session.get_bind().dialect.name == "sqlite" else postgresql.insert(table)


def continue_ids(connection: Connection, table: Table) -> None:
    """Advance a table's sequence past ids that were inserted explicitly. SQLite does that by itself."""
    if connection.dialect.name == "postgresql" and (column := table.autoincrement_column) is not None:
        connection.execute(select(func.setval(func.pg_get_serial_sequence(table.name, column.name), func.max(column))))


def _stamp(session: Session, topics: set[str]) -> None:
    """Give the topics new stamps. It runs last and in sorted order, so its locks are short and cannot deadlock."""
    session.flush()
    row = upsert(session, RevisionRow)
    again = row.on_conflict_do_update(index_elements=["topic"], set_={"stamp": row.excluded.stamp})
    session.connection().execute(again, [{"topic": topic, "stamp": secrets.token_hex(8)} for topic in sorted(topics)])


def _engine(address: URL, create: bool) -> Engine:
    if address.get_backend_name() in ("postgresql", "postgres"):
        address = address.set(drivername="postgresql+psycopg", query={**_NETWORK_TIMEOUTS, **address.query})
        try:
            engine = create_engine(address, pool_pre_ping=True, **_ENGINE)
        except ImportError:
            raise InvalidInput("PostgreSQL needs its driver: install tilewright[postgres]") from None
        event.listen(engine, "begin", _begin_postgresql)
        return engine
    if address.get_backend_name() != "sqlite" or address.database in (None, "", ":memory:"):
        raise InvalidInput(f"the database must be a SQLite file or PostgreSQL, not {address}")
    if not (create or Path(str(address.database)).exists()):
        raise InvalidInput(f"there is no database at {address.database}")
    Path(str(address.database)).parent.mkdir(parents=True, exist_ok=True)
    engine = create_engine(
        address.set(drivername="sqlite"), connect_args={"timeout": BUSY_TIMEOUT_S, "isolation_level": None}, **_ENGINE
    )
    event.listen(engine, "connect", _prepare_sqlite)
    event.listen(engine, "begin", _begin_sqlite)
    return engine


def _begin_postgresql(connection: Connection) -> None:
    """Limit how long a writer may idle, so that a frozen process frees its locks before any lease expires."""
    if connection.get_execution_options().get("writes"):
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '10s'")


def _prepare_sqlite(connection: sqlite3.Connection, _record: Any) -> None:
    connection.execute("PRAGMA foreign_keys = ON")
    # The switch to WAL ignores the busy timeout when two processes open a new file together.
    deadline = time.monotonic() + BUSY_TIMEOUT_S
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _begin_sqlite(connection: Connection) -> None:
    """Begin a transaction. SQLite has no FOR UPDATE, so a writer takes the database's write lock before it reads."""
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")
