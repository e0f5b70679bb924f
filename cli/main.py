"""The commands and their flags. Each imports its work when it runs, so that none pays for another's libraries."""

import io
import signal
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import tilewright
from tilewright._address import DEFAULT_HOST, DEFAULT_PORT
from tilewright.kernels.errors import InvalidInput

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


class Search(StrEnum):
    guided = "guided"
    exhaustive = "exhaustive"
    random = "random"


class State(StrEnum):
    queued = "queued"
    running = "running"
    done = "done"
    failed = "failed"
    cancelled = "cancelled"


def _option(metavar: str, description: str, **more: Any) -> Any:
    return Option(metavar=metavar, help=description, **more)


def _flag(name: str, description: str) -> Any:
    return Option(name, help=description)


Words = Annotated[list[str] | None, Argument(metavar="OP FIELD=VALUE", help="Such as: gemm m=512 n=512 k=512")]
Server = Annotated[str | None, _option("URL", "The service to use; by default TILEWRIGHT_SERVER.")]
Device = Annotated[str | None, _option("D", "A device's name, cuda, sycl, cpu, gpu, or part of its model.")]
Json = Annotated[bool, _flag("--json", "Print JSON alone on standard output.")]
Warm = Annotated[bool, _flag("--warm", "Times with a warm cache, instead of a cold one.")]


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


@app.command()
def demo(
    then_exit: Annotated[bool, _flag("--exit", "End after tuning, instead of leaving the dashboard up.")] = False,
    seconds: Annotated[float, _option("S", "The budget for each problem.")] = 12.0,
    device: Device = None,
    port: Annotated[
        int | None, _option("P", f"By default {DEFAULT_PORT}, or else a free one.", min=0, max=65535)
    ] = None,
) -> None:
    """Tune a GEMM, an attention and a dot here, and serve the dashboard."""
    from tilewright.cli.demo import run

    raise typer.Exit(run(then_exit, seconds, device, port))


@app.command()
def devices(server: Server = None, as_json: Json = False) -> None:
    """List this machine's devices, or those of a service."""
    from tilewright.cli.queries import list_devices

    list_devices(server, as_json)


@app.command()
def serve(
    host: Annotated[str, _option("H", "The address to listen on.")] = DEFAULT_HOST,
    port: Annotated[int, _option("P", "0 takes any free port.", min=0, max=65535)] = DEFAULT_PORT,
    db: Annotated[
        str | None, _option("URL", "sqlite:///FILE or postgresql://...; by default in TILEWRIGHT_HOME.")
    ] = None,
) -> None:
    """Run the service: the API, the queue and the dashboard."""
    from tilewright.cli.hosting import serve_until_signal

    serve_until_signal(host, port, db)


@app.command()
def runner(
    server: Server = None,
    device: Device = None,
    uploads: Annotated[
        bool, _flag("--allow-uploaded-kernels", "Run users' kernels, which are arbitrary code.")
    ] = False,
    exit_when_idle: Annotated[bool, _flag("--exit-when-idle", "End when the queue has no job for it.")] = False,
) -> None:
    """Take jobs from a service, and run them on a device of this machine."""
    from tilewright.cli.running import run_until_signal

    run_until_signal(server, device, allow_uploaded_kernels=uploads, exit_when_idle=exit_when_idle)


@app.command()
def tune(
    words: Words = None,
    workload: Annotated[Path | None, _option("FILE", "Tune every problem of a CSV table, as one sweep.")] = None,
    trials: Annotated[int | None, _option("N", "Try at most N distinct configs for each problem.")] = None,
    seconds: Annotated[float | None, _option("S", "The budget for each problem; 20 without either limit.")] = None,
    kernel: Annotated[Path | None, _option("FILE.toml", "Search your own kernel alone.")] = None,
    kernel_timeout: Annotated[float | None, _option("S", "The longest that one call of a kernel may take.")] = None,
    family: Annotated[str | None, _option("NAME", "Search one built-in family alone.")] = None,
    search: Annotated[Search, Option(help="The order in which configs are tried.")] = Search.guided,
    seed: Annotated[int, _option("N", "Seeds the search.")] = 0,
    priority: Annotated[int, _option("N", "Higher runs sooner.")] = 0,
    check_only: Annotated[bool, _flag("--check-only", "Run every check, but no final timing or baseline.")] = False,
    warm: Warm = False,
    device: Device = None,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Find the fastest correct config for a problem, or for each one of a workload."""
    from tilewright._requests import job_options
    from tilewright.cli.tuning import run

    options = job_options(
        trials=trials,
        seconds=seconds,
        kernel=kernel,
        kernel_timeout_s=kernel_timeout,
        family=family,
        search=search.value,
        seed=seed,
        priority=priority,
        check_only=check_only,
        cache="warm" if warm else "cold",
        device=device,
    )
    raise typer.Exit(run(words or [], workload, options, server, as_json))


@app.command()
def best(
    words: Words = None, device: Device = None, warm: Warm = False, server: Server = None, as_json: Json = False
) -> None:
    """Look up the best stored config for a problem."""
    from tilewright.cli.queries import look_up

    raise typer.Exit(look_up(words or [], device, "warm" if warm else "cold", server, as_json))


@app.command()
def jobs(
    job_id: Annotated[int | None, Argument(metavar="[ID]", help="Show this job and its failed trials.")] = None,
    cancel: Annotated[bool, _flag("--cancel", "Cancel the job ID.")] = False,
    state: Annotated[State | None, Option(help="List only the jobs in this state.")] = None,
    limit: Annotated[int, _option("N", "List the newest N jobs.", min=1)] = 20,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """List jobs, show one, or cancel one."""
    from tilewright.cli.queries import list_jobs, show_job

    if job_id is not None:
        show_job(job_id, cancel, server, as_json)
    elif cancel:
        raise InvalidInput("name the job to cancel, as in: tilewright jobs 12 --cancel")
    else:
        list_jobs(state.value if state else None, limit, server, as_json)


def main() -> None:
    # A request to end unwinds as Ctrl-C does, so that jobs are cancelled and workers stopped.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # which it is under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a result must not be lost for want of a µ in the locale
    try:
        app(prog_name="tilewright")
    except SystemExit:
        raise  # before the next line loads the client, which --help does not need
    except (InvalidInput, tilewright.ServiceError) as error:
        from tilewright.cli.terminal import say

        say(f"error: {error}", "red")
        sys.exit(2)
