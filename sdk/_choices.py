"""Which config a program runs: what the service says, or else what it said last, or else a safe one."""

import hashlib
import logging
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tilewright.kernels.catalog import AnyProblem
from tilewright.kernels.errors import InvalidInput
from tilewright.kernels.family import Config, Family
from tilewright.kernels.legality import objection, serving_families
from tilewright.kernels.plan import Build, Plan
from tilewright.protocol.client import Api, ServiceError
from tilewright.protocol.lookups import Best, Lookups
from tilewright.protocol.results import ConfigValues, Message
from tilewright.protocol.settings import Settings
from tilewright.runners.faults import Fault, RunnerError
from tilewright.runners.runtime.base import Runtime

_PATIENCE_S = 3.0
_OUTCLASSED = 1.3  # by the estimates, which are good to some 10%
_QUIET_S = 60.0  # after a failure, so that a model's every layer does not wait for the same absent service
_log = logging.getLogger("tilewright")


class _Choice(Message):
    kernel: str
    kernel_digest: str
    config: ConfigValues


class Chooser:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._device = runtime, runtime.local.device
        self._quiet_until = 0.0

    def choose(self, problem: AnyProblem) -> tuple[Build, Plan]:
        """A built-in config that has passed the checks on this very problem, in this environment."""
        families = {family.name: family for family in serving_families(problem, self._device)}
        path = self._path(problem)
        remembered, troubles = _read(path), []
        for choice, verified in self._candidates(problem, families, remembered):
            family = families.get(choice.kernel)
            if family is None or objection(family, problem, choice.config, self._device):
                continue
            build = family.build(problem, choice.config, self._device)
            plan = family.launches(problem, choice.config, self._device)
            current = choice.model_copy(update={"kernel_digest": family.digest})
            try:
                if current != remembered and not (verified and current == choice):
                    self._runtime.check(problem, build, plan)
            except (Fault, RunnerError) as fault:
                troubles.append(f"{choice.kernel} {choice.config} did not pass: {fault}")
                _log.warning("%s: %s", problem, troubles[-1])
                continue
            if current != remembered:
                _write(path, current)
            _log.info("%s runs %s %s", problem, choice.kernel, choice.config)
            return build, replace(plan, launches=tuple(launch for launch in plan.launches if all(launch.groups)))
        raise RuntimeError(f"no config could be checked on {problem}: {'; '.join(troubles)}")

    def _candidates(
        self, problem: AnyProblem, families: dict[str, Family[Any]], remembered: _Choice | None
    ) -> Iterator[tuple[_Choice, bool]]:
        """Each with whether a runner has checked it here."""
        answered, best = self._ask(problem)
        if best:
            choice = _Choice(kernel=best.kernel, kernel_digest=best.kernel_digest, config=best.config)
            if best.verified or not self._outclassed(choice, problem, families):
                yield choice, best.verified and best.environment == self._runtime.local.environment
        elif remembered and not answered:
            yield remembered, False
        _log.warning(
            "no tuned config for %s, so a safe one runs; `tilewright tune %s` finds a fast one", problem, problem
        )
        for _, family, config in self._safe(problem, families):
            yield _Choice(kernel=family.name, kernel_digest=family.digest, config=dict(config)), False

    def _safe(self, problem: AnyProblem, families: dict[str, Family[Any]]) -> list[tuple[float, Family[Any], Config]]:
        """Each family's safe config after its estimated time, fastest first."""
        safe = [(family, config) for family in families.values() if (config := family.safe(problem, self._device))]
        costed = [(family.cost_us(problem, config, self._device), family, config) for family, config in safe]
        return sorted(costed, key=lambda each: each[0])

    def _outclassed(self, borrowed: _Choice, problem: AnyProblem, families: dict[str, Family[Any]]) -> bool:
        """A far neighbour's config, such as prefill's for a single token, can be much worse than none."""
        family = families.get(borrowed.kernel)
        if family is None or objection(family, problem, borrowed.config, self._device):
            return False
        borrowed_us = family.cost_us(problem, borrowed.config, self._device)
        return any(borrowed_us > _OUTCLASSED * safe_us for safe_us, _, _ in self._safe(problem, families))

    def _ask(self, problem: AnyProblem) -> tuple[bool, Best | None]:
        """Whether an answer came, and the answer."""
        if time.monotonic() >= self._quiet_until:
            try:
                return True, _look_up(Lookups(problems=[problem], device=self._device.model, built_in=True))
            except (ServiceError, InvalidInput) as error:
                _log.warning("going on with the configs on disk: %s", error)
                self._quiet_until = time.monotonic() + _QUIET_S
        return False, None

    def _path(self, problem: AnyProblem) -> Path:
        name = hashlib.sha256(f"{self._runtime.local.environment.model_dump_json()} {problem}".encode()).hexdigest()
        return Settings().home.expanduser() / "configs" / f"{name[:32]}.json"


def _look_up(lookups: Lookups) -> Best | None:
    settings = Settings()
    if settings.server:
        with Api(settings.server, settings.token) as api:
            return api.look_up(lookups, _PATIENCE_S)[0].best
    if not settings.database_file.exists():
        return None
    from tilewright._home import look_up  # the service's libraries take a second to load

    return look_up(settings.database_file, lookups)


def _read(path: Path) -> _Choice | None:
    with suppress(OSError, ValidationError):
        return _Choice.model_validate_json(path.read_bytes())
    return None


def _write(path: Path, choice: _Choice) -> None:
    """A home that cannot be written only costs the next process a check."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, suffix=".part", delete=False) as part:
            part.write(choice.model_dump_json())
        Path(part.name).replace(path)
