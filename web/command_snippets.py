"""Commands and code for the reader to copy. Every value is quoted for the language that it stands in."""

import re
import shlex
from collections.abc import Mapping
from urllib.parse import urlencode

from markupsafe import Markup

from tilewright.kernels.catalog import AnyProblem
from tilewright.kernels.user.operation.problem import UserProblem, typed_fields
from tilewright.protocol.jobs import JobRequest
from tilewright.protocol.lookups import Question, mode_flags
from tilewright.protocol.trials import Trial
from tilewright.web import formatting, kernel_files

_QUOTED = re.compile(r"`([^`\n]+)`")
_NEEDS_SERVER = re.compile(r"tilewright (runner|retest|tune|jobs|best|export)\b(?!.*--server)")


def own_fields(problem: AnyProblem) -> dict[str, object]:
    """Return a problem's fields with `op` first, and without those that are at their default."""
    if isinstance(problem, UserProblem):
        return typed_fields(problem)
    defaults = {name: field.default for name, field in type(problem).model_fields.items()}
    fields = problem.own_fields().items()
    chosen = {name: value for name, value in fields if name in problem.derived or value != defaults[name]}
    chosen.pop("dtype", None)
    return {"op": problem.op, **chosen, "dtype": problem.dtype}


def lookup_fields(problem: AnyProblem, question: Question) -> dict[str, object]:
    return own_fields(problem) | question.model_dump(exclude_defaults=True)


def curl(server: str, fields: Mapping[str, object], needs_token: bool) -> str:
    token = '-H "Authorization: Bearer $TILEWRIGHT_TOKEN" ' if needs_token else ""
    return f"curl {token}{shlex.quote(f'{server}/api/v1/best?{urlencode(fields)}')}"


def python(server: str, fields: Mapping[str, object]) -> str:
    arguments = ", ".join(repr(value) if name == "op" else f"{name}={value!r}" for name, value in fields.items())
    return f"""import tilewright

best = tilewright.Client({server!r}).best({arguments})
if not best.verified:
    print(f"Borrowed from {{best.measured_on}}, and not checked on this shape.")
if best.stale:
    print(f"Stale: {{best.stale_reason}}.")
print(best.kernel, best.config)"""


def command(words: str, server: str, device: str | None = None) -> str:
    """Return a command that goes to this service and, if one is given, to that device."""
    return f"tilewright {words} {shlex.join([*(['--device', device] if device else []), '--server', server])}"


def tune(server: str, problem: AnyProblem, question: Question) -> str:
    """Return the command whose result would answer a lookup of a built-in operation."""
    return command(" ".join(["tune", problem.key, *mode_flags(question)]), server, question.device)


def repeat(server: str, request: JobRequest, trial: Trial, device_model: str) -> str:
    """Return the command that checks and times a trial's config alone, in the folder of its downloaded files."""
    words = ["--kernel", kernel_files.toml_name(request.kernel)] if request.kernel else ["--family", trial.kernel]
    if trial.config:
        words += ["--config", formatting.settings(trial.config)]
    if request.kernel_timeout_s:
        words += ["--kernel-timeout", str(request.kernel_timeout_s)]
    words += ["--seed", str(request.seed), *mode_flags(request), *["--check-only"] * request.check_only]
    return command(f"tune {request.problem.key} {shlex.join(words)}", server, device_model)


def with_commands(message: str, server: str) -> Markup:
    """Return a message of the service's as HTML, with `--server` added to the commands that it quotes."""
    html = Markup()
    for place, part in enumerate(_QUOTED.split(message)):
        if place % 2:
            html += Markup("<code>{}</code>").format(part + f" --server {server}" * bool(_NEEDS_SERVER.match(part)))
        else:
            html += part
    return html
