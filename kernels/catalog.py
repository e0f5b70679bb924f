"""The operations and their built-in families. An operation is a folder here that has a `problem.py`."""

import importlib
import importlib.util
import math
import operator
from collections.abc import Mapping
from functools import cache, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from pydantic import Field, ValidationError

from tilewright import kernels
from tilewright.kernels.backends import BACKENDS
from tilewright.kernels.device import Device
from tilewright.kernels.errors import InvalidInput, explain
from tilewright.kernels.family import Family
from tilewright.kernels.problem import Problem
from tilewright.kernels.user.operation.problem import UserProblem, signature_for
from tilewright.kernels.user.operation.signature import Signature, known_signatures


def _operation(folder: str) -> type[Problem]:
    """Return the class of the folder's name, such as `Gemm` in `gemm/problem.py`."""
    module = importlib.import_module(f"{__package__}.{folder}.problem")
    found: type[Problem] = getattr(module, folder.title().replace("_", ""))
    return found


_FOLDERS = sorted(path.parent.name for root in kernels.__path__ for path in Path(root).glob("*/problem.py"))
OPERATIONS: Mapping[str, type[Problem]] = {folder: _operation(folder) for folder in _FOLDERS}
if TYPE_CHECKING:
    AnyProblem: TypeAlias = Problem
else:
    AnyProblem = Annotated[reduce(operator.or_, OPERATIONS.values()), Field(discriminator="op")] | UserProblem


def parse_problem(fields: Mapping[str, Any]) -> AnyProblem:
    """Return the problem that has these fields, which may be text as on a command line. Raises InvalidInput.

    A user's operation needs its `signature` among the fields, or among the `known_signatures`.
    """
    op = str(fields.get("op", "")).strip().lower()
    try:
        if op in OPERATIONS:
            return OPERATIONS[op].model_validate({**fields, "op": op})
        return UserProblem.model_validate({**fields, "op": op, "signature": _signature(op, fields)})
    except ValidationError as error:
        raise InvalidInput(f"invalid {op[:60]} problem: {explain(error.errors())}") from None


def _signature(op: str, fields: Mapping[str, Any]) -> object:
    if op and isinstance(given := fields.get("signature"), dict | Signature):
        return given
    known = known_signatures()
    if named := [each for each in known if each.name == op]:
        return signature_for(fields, named)
    choices = ", ".join([*OPERATIONS, *dict.fromkeys(each.name for each in known[:20])])
    if not op:
        raise InvalidInput(f"op is missing: choose one of {choices}")
    raise InvalidInput(
        f"unknown operation {op[:60]!r}: choose one of {choices}. If it is your own, give its kernel file, as with "
        "--kernel FILE.toml. Tuning always needs that file, and a lookup does unless the operation has a stored job"
    )


def tune_command(problem: Problem, users_kernel: bool = False) -> str:
    """Return the command that tunes a problem, for a message. A user's operation always needs a user's kernel."""
    return f"tilewright tune {problem}" + " --kernel FILE.toml" * (users_kernel or problem.op not in OPERATIONS)


def built_in(op: str, backend: str) -> tuple[Family[Any], ...]:
    """Return an operation's built-in families for a back end. It may have none, and a user's operation has none."""
    return _built_in(op, backend) if op in OPERATIONS else ()


@cache
def _built_in(op: str, backend: str) -> tuple[Family[Any], ...]:
    module = f"{__package__}.{op}.{backend}"
    return importlib.import_module(module).FAMILIES if importlib.util.find_spec(module) else ()


def by_name(op: str) -> dict[str, Family[Any]]:
    """Return an operation's built-in families of every back end, by name."""
    return {family.name: family for backend in BACKENDS for family in built_in(op, backend)}


def named(op: str, name: str) -> Family[Any]:
    """Return one built-in family. Raises InvalidInput if the operation has none of that name."""
    if name not in (known := by_name(op)):
        raise InvalidInput(f"unknown {op} family {name!r}: choose one of {', '.join(known)}")
    return known[name]


def fitting(problem: AnyProblem, device: Device, families: tuple[Family[Any], ...] | None = None) -> list[Family[Any]]:
    """Return the families, by default built-in ones, that can serve the problem. Raises InvalidInput if none can."""
    needed = checking_bytes(problem)
    if needed > device.memory_bytes:
        raise InvalidInput(
            f"{problem} is too big for {device.name}: with its float64 reference it needs {needed / 2**30:,.1f} GiB "
            f"of memory, and the device has {device.memory_bytes / 2**30:,.1f} GiB"
        )
    reasons = {
        family: family.unfit(problem, device)
        if family.language in device.languages
        else f"is written in {family.language}, and the device runs {' and '.join(device.languages)}"
        for family in (built_in(problem.op, device.backend) if families is None else families)
    }
    if fit := [family for family, reason in reasons.items() if reason is None]:
        return fit
    details = "; ".join(f"{family.name} {reason}" for family, reason in reasons.items())
    raise InvalidInput(f"no kernel family fits {problem} on {device.name}: {details or 'there is none'}")


def checking_bytes(problem: AnyProblem) -> int:
    """Return the memory that checking takes: operands, their unchanged copies, and float64 temporaries."""
    temporaries = sum(math.prod(each.shape) * (40 if each.output else 20) for each in problem.operands())
    return 4 * problem.span_bytes + temporaries
