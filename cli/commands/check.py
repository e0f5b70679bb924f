"""`check`: gives a kernel file's configs every check, with no timing, no service and nothing stored."""

import itertools
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from tilewright._requests import device_for
from tilewright.cli.output import units
from tilewright.cli.output.terminal import out, plain, print_json, say
from tilewright.cli.problem_arguments import problem_from
from tilewright.kernels.catalog import OPERATIONS, parse_problem
from tilewright.kernels.device import Device
from tilewright.kernels.errors import InvalidInput
from tilewright.kernels.family import Config, Family
from tilewright.kernels.legality import objection
from tilewright.kernels.problem import Problem
from tilewright.kernels.space import ConfigSpace
from tilewright.kernels.user.families.languages import user_family
from tilewright.kernels.user.kernel_file.spec import KernelSpec
from tilewright.kernels.user.operation.signature import signatures_from
from tilewright.protocol.jobs import JobOptions
from tilewright.protocol.trials import Failure, as_log
from tilewright.runners.backends.discovery import Spares, choose
from tilewright.runners.candidate import Candidate
from tilewright.runners.faults import Fault, RunnerError
from tilewright.runners.tuning.worker_client import WorkerClient
from tilewright.runners.worker.job_setup import JobSetup

_COMMAND = re.compile(r"#\s*tilewright tune (.+?)(?: --.*)?$", re.MULTILINE)
_SIZES = (256, 128, 64, 32, 16, 8, 512, 1024, 2048, 4096, 96, 48, 4, 2, 1)  # tried in turn, until the kernel claims one
_SMALL_BYTES = 2**24


def run(
    path: Path,
    words: Sequence[str],
    given: Config,
    every: bool,
    options: JobOptions,
    as_json: bool,
    spares: Spares | None = None,
) -> int:
    """Check the first legal config that agrees with `given`, or `every` such config. Return the exit code."""
    assert options.kernel
    problem, local = _problem(options.kernel, path, words), choose(device_for(options))
    (family,) = options.families(problem, local.device)
    configs = _configs(family, problem, local.device, given)
    verdicts = []
    with closing(WorkerClient(local)) as worker:
        worker.start_in_background(spares)
        worker.begin(JobSetup(problem, True, options.seed, options.kernel_timeout_s, kernel=options.kernel))
        for config in configs if every else itertools.islice(configs, 1):
            if not as_json:
                say(f"checking {units.config(family.name, config)} on {problem}, on {local.device.name}", "dim")
            verdicts.append(_verdict(worker, problem, Candidate(family, config)))
            if not as_json:
                _print(verdicts[-1])
    if as_json:
        print_json(verdicts if every else verdicts[0])
    return 0 if all(verdict["status"] == "ok" for verdict in verdicts) else 1


def _verdict(worker: WorkerClient, problem: Problem, candidate: Candidate) -> dict[str, Any]:
    about = {
        "problem": problem,
        "device": worker.device.name,
        "kernel": candidate.family.name,
        "config": candidate.config,
    }
    try:
        worker.screen(candidate)
        checks = worker.verify(candidate).checks
        worker.unload(candidate)
    except Fault as fault:
        failure = Failure(message=as_log(fault.message), check=fault.check, problem=fault.problem)
        return about | {"status": fault.status, "checks": [], "failure": failure}
    except RunnerError as error:
        raise InvalidInput(f"the checks could not run: {error}") from None
    return about | {"status": "ok", "checks": checks, "failure": None}


def _print(verdict: Mapping[str, Any]) -> None:
    failure, config = verdict["failure"], units.config(verdict["kernel"], verdict["config"])
    out.print(plain(f"{verdict['status']}: ", "bold red" if failure else "bold green") + plain(config), soft_wrap=True)
    lines = [f"passed: {', '.join(verdict['checks'])}"]
    if failure:
        places = (("check", failure.check), ("shape", failure.problem))
        lines = [*(f"{label}: {text}" for label, text in places if text), *failure.message.splitlines()]
    for line in lines:
        out.print(plain(f"  {line}"), soft_wrap=True)


def _configs(family: Family[Any], problem: Problem, device: Device, given: Config) -> Iterator[Config]:
    params = {**family.params(problem, device), **{name: [value] for name, value in given.items()}}
    space = ConfigSpace(params, lambda config: not objection(family, problem, config, device))
    if not space.sample(1):
        first = {name: values[0] for name, values in params.items()}
        raise InvalidInput(f"--config is not legal for {problem}: {objection(family, problem, first, device)}")
    return space.configs()


def _problem(spec: KernelSpec, path: Path, words: Sequence[str]) -> Problem:
    """Return the problem that was typed, or that of a `# tilewright tune …` line in the file, or else a small one."""
    with signatures_from(spec.signatures):
        if words and "=" not in words[0].split(" ")[0]:
            return problem_from(words)
        changes = dict(word.partition("=")[::2] for word in words)
        if found := _COMMAND.search(path.read_text(encoding="utf-8-sig")):
            with suppress(ValueError):
                stated = dict(word.partition("=")[::2] for word in shlex.split(found[1])[1:])
                return parse_problem(stated | changes | {"op": spec.op})
        return _small_problem(spec, changes)


def _small_problem(spec: KernelSpec, given: Mapping[str, Any]) -> Problem:
    fields = OPERATIONS[spec.op].model_fields if spec.op in OPERATIONS else {}
    sizes = spec.operation.sizes if spec.operation else [name for name, each in fields.items() if each.is_required()]
    supported = {name: values[0] for name, values in spec.supports.items() if values}
    if "f32" in spec.supports.get("dtype", ()):
        del supported["dtype"]
    claimed, errors = [], []
    for size in _SIZES:
        try:
            problem = parse_problem(dict.fromkeys(sizes, size) | supported | dict(given) | {"op": spec.op})
            user_family(spec, problem)
        except InvalidInput as error:
            errors.append(error)
            continue
        if problem.span_bytes <= _SMALL_BYTES:
            return problem
        claimed.append(problem)
    if not claimed:
        raise InvalidInput(f"{errors[0]}\nIf that is a matter of sizes, name them after the file, as FIELD=VALUE.")
    return min(claimed, key=lambda problem: problem.span_bytes)
