"""Copies a whole store into an empty one: SQLite into PostgreSQL, or either into a SQLite file as a backup."""

from collections.abc import Callable

from sqlalchemy import Connection, Table, func, select
from sqlalchemy.orm import Session

from tilewright.kernels.errors import InvalidInput
from tilewright.service.db.engine import Database, continue_ids
from tilewright.service.db.tables import Row

_ROWS_AT_ONCE = 2000

Watcher = Callable[[int, int], None]  # rows copied, of how many


def copy(source: Database, target: Database, watcher: Watcher) -> dict[str, int]:
    """Copy a snapshot of the source in one transaction, and return the number of rows of each table."""
    with source.snapshot() as reader:
        return target.write(_copy, reader, watcher)


def _copy(session: Session, reader: Connection, watcher: Watcher) -> dict[str, int]:
    tables = Row.metadata.sorted_tables
    sizes, done = {table.name: _size(reader, table) for table in tables}, 0
    writer = session.connection()
    if used := [table.name for table in tables if _size(writer, table)]:
        raise InvalidInput(f"the target must be empty, and it has {', '.join(used)}; nothing was copied")
    for table in tables:
        rows = reader.execute(select(table).execution_options(yield_per=_ROWS_AT_ONCE))
        for part in rows.mappings().partitions():
            writer.execute(table.insert(), [dict(row) for row in part])
            done += len(part)
            watcher(done, sum(sizes.values()))
        continue_ids(writer, table)
    return sizes


def _size(connection: Connection, table: Table) -> int:
    return connection.scalars(select(func.count()).select_from(table)).one()
