"""Commands for whoever looks after a service: its tokens and its database."""

from typing import Annotated

import typer
from typer import Argument, Option

from tilewright.cli.commands.flags import Json, Server, flag, option

app = typer.Typer()
token = typer.Typer(no_args_is_help=True, help="Create, list and revoke the tokens that let callers in.")
database = typer.Typer(no_args_is_help=True, help="Move or back up a service's database.")
app.add_typer(token, name="token")
app.add_typer(database, name="db")

Db = Annotated[
    str | None,
    option("URL", "Open this database, and ask no server; by default that in TILEWRIGHT_HOME.", envvar="TILEWRIGHT_DB"),
]
_SCOPES = "read, submit, upload, runner or admin; repeat it, or use commas. By default read,submit,runner."


@token.command()
def create(
    name: Annotated[str | None, Argument(metavar="NAME", help="For the list, and for revoking it.")] = None,
    scopes: Annotated[list[str] | None, Option("--scope", "--scopes", metavar="S", help=_SCOPES)] = None,
    named: Annotated[str | None, Option("--name", hidden=True)] = None,
    adopt: Annotated[bool, flag("--adopt", "Take the secret from TILEWRIGHT_TOKEN, instead of making one.")] = False,
    db: Db = None,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Print a new token. From the first one on, every caller needs one."""
    from tilewright.cli import tokens

    with tokens.keeper(db, server) as keeper:
        tokens.create(keeper, name or named, scopes or ["read,submit,runner"], adopt, as_json)


@token.command("list")
def list_tokens(db: Db = None, server: Server = None, as_json: Json = False) -> None:
    """List the tokens, without their secrets."""
    from tilewright.cli import tokens

    with tokens.keeper(db, server) as keeper:
        tokens.show(keeper, as_json)


@token.command()
def revoke(
    name: Annotated[str, Argument(metavar="NAME", help="Its name, or its id.")], db: Db = None, server: Server = None
) -> None:
    """End a token, and the logins that were made with it."""
    from tilewright.cli import tokens

    with tokens.keeper(db, server) as keeper:
        tokens.revoke(keeper, name)


@database.command()
def copy(
    target: Annotated[
        str, Option("--to", metavar="URL", help="An empty database: postgresql://... or sqlite:///FILE.")
    ],
    source: Annotated[str | None, Option("--from", metavar="URL", help="By default that in TILEWRIGHT_HOME.")] = None,
) -> None:
    """Copy everything into an empty database, such as a SQLite store into PostgreSQL."""
    from tilewright.cli.databases import copy_store

    copy_store(source, target)
