"""The flags of `new` and `check`."""

from contextlib import closing
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tilewright.cli.flags.shared import Device, Json, flag, option

app = typer.Typer()


class Language(StrEnum):
    cuda = "cuda"
    opencl = "opencl"


@app.command()
def new(
    name: Annotated[str, Argument(metavar="NAME", help="Of the operation and its files; it may start with a folder.")],
    language: Annotated[Language | None, Option(help="By default cuda where there is such a GPU.")] = None,
) -> None:
    """Write a working kernel, its file and its reference, to start from."""
    from tilewright.cli.commands.new import write

    write(name, language and language.value)


@app.command()
def check(
    command: typer.Context,
    file: Annotated[Path, Argument(metavar="FILE.toml", help="The kernel's file.")],
    words: Annotated[
        list[str] | None, Argument(metavar="[FIELD=VALUE]", help="The problem; by default the file's, or a small one.")
    ] = None,
    config: Annotated[str, option("'A=1 B=2'", "By default, the first legal config.")] = "",
    every: Annotated[bool, flag("--all", "Check every legal config that agrees with --config.")] = False,
    kernel_timeout: Annotated[float | None, option("S", "The longest that one call of a kernel may take.")] = None,
    seed: Annotated[int, option("N", "Seeds the inputs and the other sizes.")] = 0,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Give one config of a kernel every check, without timing or storing it."""
    from tilewright.runners.backends.discovery import start_early

    spares = command.with_resource(closing(start_early()))  # a worker takes as long to load as the imports below
    from tilewright._requests import job_options
    from tilewright.cli.commands.check import run
    from tilewright.cli.problem_arguments import config_from

    options = job_options(kernel=file, kernel_timeout_s=kernel_timeout, seed=seed, device=device)
    raise typer.Exit(run(file, words or [], config_from(config), every, options, as_json, spares))
