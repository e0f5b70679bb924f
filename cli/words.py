"""A problem as it is typed: `gemm m=512 n=512 k=512 dtype=f32`."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tilewright.cli.workloads import read_aloud
from tilewright.kernels.catalog import AnyProblem, parse_problem
from tilewright.kernels.errors import InvalidInput
from tilewright.service.workloads import Counted, Options, Workload

EXAMPLE = "gemm m=512 n=512 k=512 dtype=f32"


def wanted(words: Sequence[str], path: Path | None, options: Options) -> Workload:
    """What a command is about: a file's problems, or the one that was typed."""
    if words and path:
        raise InvalidInput("give either a problem or --workload, not both")
    if path:
        return read_aloud(path, options)
    if options != Options():
        flags = "--column, --batch, --tensor-parallel, --style, --dtype, --tokens and --context"
        raise InvalidInput(f"{flags} go with --workload; a problem looks like: {EXAMPLE}")
    return Workload([Counted(problem_from(words), 1)], skipped=[], notes=[])


def problem_from(words: Sequence[str]) -> AnyProblem:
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
        name = name.lower().replace("-", "_")
        if name in fields:
            raise InvalidInput(f"{name} is given twice")
        fields[name] = value
    return parse_problem(fields)


def config_from(text: str) -> dict[str, Any]:
    """A config as it is printed: `TILE_M=64 TILE_N=128`."""
    config = {}
    for word in text.replace(",", " ").split():
        name, _, value = word.partition("=")
        if not (name and value):
            raise InvalidInput(f"expected NAME=VALUE in --config, not {word[:60]!r}")
        if name in config:
            raise InvalidInput(f"{name} is given twice in --config")
        try:
            config[name] = json.loads({"True": "true", "False": "false"}.get(value, value))
        except (ValueError, RecursionError):
            config[name] = value
    return config
