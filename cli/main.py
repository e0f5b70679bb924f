"""The `tilewright` command: its groups of commands, its signals and its exit codes."""

import gc
import io
import os
import signal
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Annotated

import typer
from typer import Option

import tilewright
from tilewright.cli.flags import (
    best,
    compare,
    db,
    demo,
    devices,
    import_export,
    jobs,
    new_check,
    replay,
    serve_runner,
    token,
    tune,
    workload,
)
from tilewright.kernels.errors import InvalidInput

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


_GROUPS = (
    demo,
    tune,
    workload,
    best,
    jobs,
    new_check,
    compare,
    import_export,
    replay,
    devices,
    serve_runner,
    token,
    db,
)
for group in _GROUPS:
    app.add_typer(group.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tilewright {tilewright.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    """Find the fastest correct configuration of a GPU kernel, and remember it with its evidence.

    Exit codes: 0 success, 1 a negative answer, 2 bad input.
    """


def _early_start(words: list[str]) -> AbstractContextManager[object]:
    """Start a local tuning's processes, which would otherwise wait a fifth of a second for the flags to be read."""
    remote = os.environ.get("TILEWRIGHT_SERVER") or any(word.startswith("--server") for word in words)
    if words[:1] != ["tune"] or remote or "--help" in words:
        return nullcontext()
    from tilewright._local.early_start import started_early

    return started_early()


def main() -> None:
    """Run the command line, and exit with its code."""
    # A request to end unwinds as Ctrl-C does, so that jobs are cancelled and workers stopped.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # which it is under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a result must not be lost for want of a µ in the locale
    gc.set_threshold(50_000)  # at Python's own 700, collecting takes a fifth of the time of imports
    try:
        with _early_start(sys.argv[1:]) as early:
            app(prog_name="tilewright", obj=early)
    except SystemExit:
        raise  # before the next line loads the client, which --help does not need
    except (InvalidInput, tilewright.ServiceError) as error:
        from tilewright.cli.output.terminal import say

        say(f"error: {error}", "red")
        sys.exit(2)
    finally:
        gc.freeze()  # or the interpreter takes a good while to free what the operating system is about to
