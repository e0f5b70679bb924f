"""The flags of `tune`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from tilewright.cli.flags.shared import (
    Batch,
    Columns,
    Context,
    Deterministic,
    Device,
    DType,
    Json,
    MaxError,
    Objective,
    Server,
    Style,
    Sustained,
    TensorParallel,
    Tokens,
    Warm,
    Words,
    WorkloadFile,
    flag,
    option,
    timing_mode,
)
from tilewright.kernels.errors import InvalidInput

app = typer.Typer()


class Search(StrEnum):
    guided = "guided"
    exhaustive = "exhaustive"
    random = "random"


@app.command()
def tune(
    command: typer.Context,
    words: Words = None,
    workload: WorkloadFile = None,
    dtype: DType = None,
    tokens: Tokens = None,
    context: Context = None,
    batch: Batch = None,
    tensor_parallel: TensorParallel = None,
    style: Style = None,
    columns: Columns = None,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="Of the sweep; by default the file's.")] = None,
    trials: Annotated[int | None, option("N", "Try at most N distinct configs for each problem.")] = None,
    seconds: Annotated[float | None, option("S", "The budget for each problem; 20 without either limit.")] = None,
    kernel: Annotated[Path | None, option("FILE.toml", "Search your own kernel alone.")] = None,
    t1: Annotated[
        Path | None,
        Option("--t1", metavar="FILE", help="Tune a T1 input of Kernel Tuner or KTT, in place of a problem."),
    ] = None,
    reference_config: Annotated[
        str | None, option("'A=1 B=2'", "With --t1, the config whose results are taken as right; else the defaults.")
    ] = None,
    kernel_timeout: Annotated[float | None, option("S", "The longest that one call of a kernel may take.")] = None,
    family: Annotated[str | None, option("NAME", "Search one built-in family alone.")] = None,
    config: Annotated[
        str | None, option("'A=1 B=2'", "Check and time this config alone; needs --family or --kernel.")
    ] = None,
    search: Annotated[Search, Option(help="The order in which configs are tried.")] = Search.guided,
    seed: Annotated[int, option("N", "Seeds the search.")] = 0,
    priority: Annotated[int, option("N", "Higher runs sooner.")] = 0,
    check_only: Annotated[bool, flag("--check-only", "Run every check, but no final timing or baseline.")] = False,
    deterministic: Deterministic = False,
    max_error: MaxError = None,
    warm: Warm = False,
    sustained: Sustained = False,
    objective: Objective = "time",
    device: Device = None,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Find the fastest correct config for a problem, for a range such as m=1..8192, or for a workload."""
    from tilewright._requests import job_options
    from tilewright.cli.commands.tune import run
    from tilewright.cli.commands.tune_range import with_ranges
    from tilewright.cli.commands.workload import options_from
    from tilewright.cli.problem_arguments import config_from, read_t1
    from tilewright.kernels.sizes.length_ranges import bounds
    from tilewright.kernels.user.operation.signature import signatures_from

    spec: Any = kernel
    if t1:
        if words or workload or kernel:
            raise InvalidInput("--t1 holds the problem and the kernel, so give neither beside it")
        read = read_t1(t1, reference_config)
        spec, words = read.kernel, [read.problem.op]
        if trials is None and seconds is None:
            trials, seconds = int(read.budget.get("trials", 0)) or None, read.budget.get("seconds")
    elif reference_config:
        raise InvalidInput("--reference-config goes with --t1")
    options = job_options(
        trials=trials,
        seconds=seconds,
        kernel=spec,
        kernel_timeout_s=kernel_timeout,
        family=family,
        search=search.value,
        seed=seed,
        priority=priority,
        check_only=check_only,
        deterministic=deterministic,
        max_error=max_error,
        cache=timing_mode(warm, sustained),
        objective=objective,
        device=device,
    )
    if config is not None:
        if not (owner := options.kernel.name if options.kernel else family):
            raise InvalidInput("--config needs the --family or the --kernel that it belongs to")
        given = dict(options) | dict(options.budget) | {"configs": [{"kernel": owner, "config": config_from(config)}]}
        options = job_options(**{name: value for name, value in given.items() if name != "budget"})
    token_range = bounds(tokens or "")
    reading = options_from(
        dtype, None if token_range else tokens, context, batch, tensor_parallel, style, columns, options.kernel
    )
    if options.kernel and words and "=" in words[0].split(" ")[0] and not any(each.startswith("op=") for each in words):
        words = [options.kernel.op, *words]
    with signatures_from(options.kernel.signatures if options.kernel else tuple):
        problems, ranges = with_ranges(words or [], workload, reading, token_range)
    name = name or (workload.name if workload else str(ranges[0]) if ranges else None)
    raise typer.Exit(run(problems, name, options, server, as_json, command.obj, ranges))
