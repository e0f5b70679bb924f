"""A family: one kernel source, its parameters, and the rules for launching it."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Generic, TypeAlias

from tilewright.kernels.backends import Language
from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import Array
from tilewright.kernels.plan import Build, Plan
from tilewright.kernels.problem import P
from tilewright.kernels.revisions import revision_of
from tilewright.kernels.source import Source

Config: TypeAlias = Mapping[str, Any]  # integers in built-in families; users' may hold floats and words too
Params: TypeAlias = Mapping[str, Sequence[Any]]


def config_key(config: Config) -> str:
    """Return a text that identifies a config."""
    return json.dumps(dict(config), sort_keys=True, separators=(",", ":"))


class Family(ABC, Generic[P]):
    """A kernel source with its parameters. Its methods are pure and quick, as a search calls them on every config."""

    name: str
    language: Language
    source: Source
    options: tuple[str, ...] = ()  # for the compiler
    optional_params: tuple[str, ...] = ()  # added since a release, so a stored config may lack them

    @abstractmethod
    def unfit(self, problem: P, device: Device) -> str | None:
        """Return why no config can serve this problem on this device, such as "needs sm_90", or None if one can."""

    @abstractmethod
    def params(self, problem: P, device: Device) -> Params:
        """Return the values worth trying for each parameter, in order."""

    @abstractmethod
    def legal(self, problem: P, config: Config, device: Device) -> bool:
        """Return whether the config compiles, launches and is right for a problem that the family fits.

        It is also asked about other sizes than the tuned one, to probe the config there. So it says what works,
        and leaves what is merely slow to `params` and `cost_us`.
        """

    @abstractmethod
    def launches(self, problem: P, config: Config, device: Device) -> Plan:
        """Return the launches and scratch buffers of one call."""

    def safe(self, problem: P, device: Device) -> Config | None:
        """Return the legal config to try first, so that a budget of one trial gives a correct answer."""
        return None

    def cost_us(self, problem: P, config: Config, device: Device) -> float:
        """Estimate a config's time, well enough to put promising configs first."""
        return 0.0

    def estimator(self, configs: Sequence[Config], device: Device) -> Callable[[Sequence[P]], Array | None] | None:
        """Return a function that estimates all these configs on many problems at once, if the family has a quick one.

        It takes problems that the family fits, and returns a row for each, or None if it does not cover them. The
        estimates choose a config that is never timed, so one whose time is uncertain may get more than its `cost_us`.
        A config that cannot compile for a problem gets infinity. Any other may still be illegal at the problem's sizes.
        """
        return None

    def defines(self, problem: P, config: Config, device: Device) -> Config:
        """Return the macros of the source. Sizes stay run-time arguments, so that problems share binaries."""
        return config

    def generated(self, problem: P) -> Mapping[str, str]:
        """Return the headers that are written anew for each problem, by name."""
        return {}

    def tiles(self, problem: P, config: Config, device: Device) -> Mapping[str, Sequence[int]]:
        """Return, for each size of the problem, the tile lengths at whose edges the kernel could go wrong.

        The checks guess them from the config and the launches for a size that is not named here.
        """
        return {}

    def mistakes(self, problem: P, config: Config) -> list[str]:
        """Return what looks mistaken in how the kernel is called, with the cures. It is asked once a run has failed."""
        return []

    def build(self, problem: P, config: Config, device: Device) -> Build:
        """Return the source, macros and options that a config compiles from."""
        macros = self.defines(problem, config, device).items()
        defines = sorted((name, str(int(value) if isinstance(value, bool) else value)) for name, value in macros)
        source, generated = self.source, self.generated(problem)
        if generated:
            source = replace(source, headers=(*source.headers, *generated.items()))
        return Build(source, tuple(defines), self.options, self.language)

    @property
    def source_digest(self) -> str:
        """A hash of the source, its headers and the compiler's options."""
        return hashlib.sha256(json.dumps([self.source.digest, self.options]).encode()).hexdigest()[:16]

    @cached_property
    def digest(self) -> str:
        """The family's revision. A result that was stored under another one is stale."""
        return revision_of(self.name, self.source_digest)
