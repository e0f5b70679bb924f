"""Reads the home folder's database in this process, for a program that has no server set."""

from functools import cache
from pathlib import Path

from sqlalchemy import URL
from sqlalchemy.exc import SQLAlchemyError

from tilewright.kernels.errors import InvalidInput
from tilewright.protocol.lookups import Answer, Lookups
from tilewright.service.db.engine import Database
from tilewright.service.errors import Refusal
from tilewright.service.lookup import resolver


def look_up(file: Path, lookups: Lookups) -> Answer:
    try:
        return database(file).read(resolver.answers, lookups.problems, lookups)[0]
    except (SQLAlchemyError, Refusal) as error:
        raise InvalidInput(f"cannot look up in {file}: {getattr(error, 'orig', error)}") from None


@cache
def database(file: Path) -> Database:
    """Open the database once for this process, and create it if it is not there."""
    return Database(URL.create("sqlite", database=str(file)).render_as_string())
