"""Commands that tune, and that ask what was found."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tilewright._address import DEFAULT_PORT
from tilewright.cli.commands.flags import Device, Json, Server, Warm, Words, flag, option
from tilewright.kernels.errors import InvalidInput

app = typer.Typer()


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


@app.command()
def demo(
    then_exit: Annotated[bool, flag("--exit", "End after tuning, instead of leaving the dashboard up.")] = False,
    seconds: Annotated[float, option("S", "The budget for each problem.")] = 12.0,
    device: Device = None,
    port: Annotated[
        int | None, option("P", f"By default {DEFAULT_PORT}, or else a free one.", min=0, max=65535)
    ] = None,
) -> None:
    """Tune a GEMM, an attention and a dot here, and serve the dashboard."""
    from tilewright.cli.demo import run

    raise typer.Exit(run(then_exit, seconds, device, port))


@app.command()
def tune(
    words: Words = None,
    workload: Annotated[Path | None, option("FILE", "Tune every problem of a CSV table, as one sweep.")] = None,
    trials: Annotated[int | None, option("N", "Try at most N distinct configs for each problem.")] = None,
    seconds: Annotated[float | None, option("S", "The budget for each problem; 20 without either limit.")] = None,
    kernel: Annotated[Path | None, option("FILE.toml", "Search your own kernel alone.")] = None,
    kernel_timeout: Annotated[float | None, option("S", "The longest that one call of a kernel may take.")] = None,
    family: Annotated[str | None, option("NAME", "Search one built-in family alone.")] = None,
    search: Annotated[Search, Option(help="The order in which configs are tried.")] = Search.guided,
    seed: Annotated[int, option("N", "Seeds the search.")] = 0,
    priority: Annotated[int, option("N", "Higher runs sooner.")] = 0,
    check_only: Annotated[bool, flag("--check-only", "Run every check, but no final timing or baseline.")] = False,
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
    cancel: Annotated[bool, flag("--cancel", "Cancel the job ID.")] = False,
    state: Annotated[State | None, Option(help="List only the jobs in this state.")] = None,
    limit: Annotated[int, option("N", "List the newest N jobs.", min=1)] = 20,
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
