"""The command that tries the search on a recording."""

import typer

app = typer.Typer()
