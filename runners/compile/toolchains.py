"""The registry of toolchains. A toolchain turns a source and a config into a binary, and needs no device."""

import importlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, cast

from tilewright.kernels.plan import Build, Plan
from tilewright.runners.compile.triton import binary as triton_binary
from tilewright.runners.compile.triton import versions as triton_versions


class CompilerModule(Protocol):
    """What a toolchain's module defines. It is imported only by a process that compiles."""

    def warm_up(self, capability: int) -> None:
        """Do the work that a process's first build would otherwise wait for."""

    def compile_binary(self, build: Build, capability: int) -> bytes:
        """Return the binary. Raises Fault with the compiler's log."""


@dataclass(frozen=True)
class Toolchain:
    module: str  # a CompilerModule
    # Whatever decides its binaries besides the build and the device's environment, for the cache's key.
    version: Callable[[], str] = lambda: ""
    # Completes a plan with what only the compiler knows, such as the size of a group.
    link: Callable[[Plan, bytes], Plan] = lambda plan, binary: plan

    def compiler(self) -> CompilerModule:
        return cast(CompilerModule, importlib.import_module(self.module))


TOOLCHAINS = {
    "cuda": Toolchain("tilewright.runners.compile.nvrtc"),
    "triton": Toolchain("tilewright.runners.compile.triton.compiler", triton_versions.cache_key, triton_binary.link),
}


def compiler_version(language: str) -> str:
    """Return what decides a language's binaries besides the build and the device's environment."""
    if language in TOOLCHAINS:
        return TOOLCHAINS[language].version()
    # The back end compiles for itself, and Intel's OpenCL runtimes take their settings from these variables.
    return " ".join(sorted(f"{name}={value}" for name, value in os.environ.items() if name.startswith(("CL_", "IGC_"))))


def link(build: Build, binary: bytes | None, plan: Plan) -> Plan:
    """Return the plan as a back end launches it. `binary` is None where the back end compiles for itself."""
    return plan if binary is None else TOOLCHAINS[build.language].link(plan, binary)
