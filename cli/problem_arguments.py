"""Parses problems and configs as they are typed, such as `gemm m=512 n=512 k=512 dtype=f32`."""

import json
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from tilewright.cli.commands.workload import read_and_report
from tilewright.cli.connection import connect, remote_server
from tilewright.cli.output.terminal import say
from tilewright.kernels.catalog import OPERATIONS, AnyProblem, parse_problem
from tilewright.kernels.errors import InvalidInput
from tilewright.kernels.user.kernel_file.spec import KernelSpec
from tilewright.kernels.user.kernel_tuner_t1 import reader as t1
from tilewright.kernels.user.operation.signature import Signature, signatures_from
from tilewright.protocol.environment_settings import Settings
from tilewright.protocol.errors import ServiceError
from tilewright.service.workloads import Counted, Options, Workload

EXAMPLE = "gemm m=512 n=512 k=512 dtype=f32"


def workload_from(words: Sequence[str], path: Path | None, options: Options) -> Workload:
    """Return the problems that a command is about: those of a workload file, or the one that was typed."""
    if words and path:
        raise InvalidInput("give either a problem or --workload, not both")
    if path:
        return read_and_report(path, options)
    if options != Options():
        flags = "--column, --batch, --tensor-parallel, --style, --dtype, --tokens and --context"
        raise InvalidInput(f"{flags} go with --workload; a problem looks like: {EXAMPLE}")
    return Workload([Counted(problem_from(words), 1)], skipped=[], notes=[])


def read_t1(path: Path, reference_config: str | None) -> t1.T1Input:
    """Read a T1 file, and say what was assumed or ignored."""
    read = t1.read(path, config_from(reference_config or "", "--reference-config"))
    for note in read.notes:
        say(f"{path}: {note}", "yellow")
    return read


def users_operations(
    kernel: KernelSpec | None, server: str | None, needs_service: bool = True
) -> AbstractContextManager[None]:
    """Let problems name the operation of a kernel file or, with no file, one that the service knows."""

    def stored() -> list[Signature]:
        if not (url := remote_server(server)) and not Settings().database_file.exists():
            return []
        with suppress(*[] if needs_service else [ServiceError]), connect(url) as api:
            return api.signatures()
        return []

    return signatures_from(kernel.signatures if kernel else stored)


def problem_from(words: Sequence[str]) -> AnyProblem:
    """Return the problem that the words describe. Raises InvalidInput."""
    fields = fields_from(words)
    for name, value in fields.items():
        if re.fullmatch(r"\d+\.\.\d+", value):
            raise InvalidInput(f"only `tilewright tune` takes a range; give {name[:60]} one length")
    return parse_problem(fields)


def fields_from(words: Sequence[str]) -> dict[str, str]:
    """Split the words into a problem's fields, as text. Raises InvalidInput."""
    if not words:
        raise InvalidInput(f"name a problem, such as: {EXAMPLE}")
    fields: dict[str, str] = {}
    # A problem in quotes is one argument, and so is a value with spaces, as in "expr=c = a + b".
    pieces = (piece for word in words for piece in re.split(r"\s+(?=[\w-]+=)", word.strip()) if piece)
    for place, word in enumerate(pieces):
        name, equals, value = word.partition("=")
        if place == 0 and not equals:
            name, value = "op", word
        if not (name and value):
            raise InvalidInput(f"expected FIELD=VALUE, not {word[:60]!r}; a problem looks like: {EXAMPLE}")
        name = name.replace("-", "_")
        if name in fields:
            raise InvalidInput(f"{name} is given twice")
        fields[name] = value
    op = next((value for name, value in fields.items() if name.lower() == "op"), "")
    if op.lower() in OPERATIONS:  # a user's operation may have both `h` and `H`
        if len({name.lower() for name in fields}) < len(fields):
            raise InvalidInput("a field is given twice, in different letter cases")
        fields = {name.lower(): value for name, value in fields.items()}
    return fields


def config_from(text: str, flag: str = "--config") -> dict[str, Any]:
    """Parse a config as it is printed, such as `TILE_M=64 TILE_N=128`. Raises InvalidInput."""
    config = {}
    for word in text.replace(",", " ").split():
        name, _, value = word.partition("=")
        if not (name and value):
            raise InvalidInput(f"expected NAME=VALUE in {flag}, not {word[:60]!r}")
        if name in config:
            raise InvalidInput(f"{name} is given twice in {flag}")
        try:
            config[name] = json.loads({"True": "true", "False": "false"}.get(value, value))
        except (ValueError, RecursionError):
            config[name] = value
    return config
