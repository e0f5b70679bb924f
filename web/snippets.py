"""Commands and code for the reader to copy. Every value is quoted for the language that it stands in."""

import shlex
from collections.abc import Mapping
from pathlib import PurePosixPath
from urllib.parse import urlencode

from tilewright.kernels.catalog import AnyProblem
from tilewright.kernels.user_problem import UserProblem, typed_fields
from tilewright.protocol.lookups import Question
from tilewright.protocol.results import Trial
from tilewright.service.db.tables import JobRow
from tilewright.web import wording


def own_fields(problem: AnyProblem) -> dict[str, object]:
    """With `op` first, and without what is at its default."""
    if isinstance(problem, UserProblem):
        return typed_fields(problem)
    defaults = {name: field.default for name, field in type(problem).model_fields.items()}
    fields = problem.own_fields().items()
    chosen = {name: value for name, value in fields if name in problem.derived or value != defaults[name]}
    chosen.pop("dtype", None)
    return {"op": problem.op, **chosen, "dtype": problem.dtype}


def lookup_fields(problem: AnyProblem, question: Question) -> dict[str, object]:
    return own_fields(problem) | question.model_dump(include={"device", "cache", "objective"}, exclude_defaults=True)


def curl(server: str, fields: Mapping[str, object], needs_token: bool) -> str:
    token = '-H "Authorization: Bearer $TILEWRIGHT_TOKEN" ' if needs_token else ""
    return f"curl {token}{shlex.quote(f'{server}/api/v1/best?{urlencode(fields)}')}"


def python(server: str, fields: Mapping[str, object]) -> str:
    arguments = ", ".join(repr(value) if name == "op" else f"{name}={value!r}" for name, value in fields.items())
    return (
        f"import tilewright\n\nbest = tilewright.Client({server!r}).best({arguments})\nprint(best.kernel, best.config)"
    )


def repeat(server: str, job: JobRow, trial: Trial, device_model: str) -> str:
    """The command that checks and times this config alone. A user's kernel is taken to be named as its source is."""
    if job.upload:
        words = ["--kernel", str(PurePosixPath(job.upload.spec["source"]).with_suffix(".toml"))]
    else:
        words = ["--family", trial.kernel]
    if trial.config:
        words += ["--config", wording.settings(trial.config)]
    if timeout_s := job.options["kernel_timeout_s"]:
        words += ["--kernel-timeout", f"{timeout_s:g}"]
    words += [f"--{job.options['cache']}"] * (job.options["cache"] != "cold")
    if (objective := job.options.get("objective", "time")) != "time":
        words += ["--objective", objective]
    return f"tilewright tune {job.problem_key} {shlex.join([*words, '--device', device_model, '--server', server])}"
