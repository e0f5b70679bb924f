"""The CUDA C++ toolchain, which compiles with NVRTC and needs no GPU."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from cuda import pathfinder
from cuda.bindings import nvrtc

from tilewright.kernels.device_features import cuda_architecture
from tilewright.kernels.plan import Build
from tilewright.kernels.source import Source
from tilewright.runners.faults import Fault

_ANY_CAPABILITY = 80

_needing_all: set[str] = set()  # the digests of sources that do not compile with --minimal


@dataclass(frozen=True)
class Compiled:
    cubin: bytes
    log: str  # with ptxas's report on registers and spills


def version() -> str:
    _, major, minor = nvrtc.nvrtcVersion()
    return f"NVRTC {major}.{minor}"


@cache
def _include_flags() -> list[str]:
    """Return the folders of the toolkit's headers, which users' kernels may include. Ours need none."""
    folders = []
    for library in ("cudart", "nvcc", "cccl"):
        with suppress(RuntimeError):
            folders.append(pathfinder.find_nvidia_header_directory(library))
    return [f"-I{Path(folder)}" for folder in dict.fromkeys(folders) if folder]


class Compiler:
    def __init__(self, capability: int) -> None:
        self._target = cuda_architecture(capability)
        # NVRTC's own cache would start the driver in every compiler, and keep a second copy of what we keep.
        self._uncached = ["--no-cache"] if nvrtc.nvrtcVersion()[1:] >= (12, 9) else []

    def compile(self, build: Build) -> Compiled:
        """Try first without the built-in declarations of textures and the runtime, which take 10 ms of every build."""
        if nvrtc.nvrtcVersion()[1:] < (12, 4) or build.source.digest in _needing_all:
            return self._compile(build)
        try:
            return self._compile(build, "--minimal")
        except Fault as fault:
            if "ptxas" in fault.message:
                raise
        compiled = self._compile(build)
        _needing_all.add(build.source.digest)
        return compiled

    def _compile(self, build: Build, *options: str) -> Compiled:
        source = build.source
        names, texts = ([part.encode() for part in column] for column in zip(*source.headers, ("", ""), strict=True))
        count = len(source.headers)
        _, program = nvrtc.nvrtcCreateProgram(
            source.text.encode(), source.name.encode(), count, texts[:count], names[:count]
        )
        try:
            flags = [f"-arch={self._target}", "--ptxas-options=-v", *self._uncached, *options]
            flags += [*_include_flags(), *build.flags]
            (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
            raw_log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            log = raw_log.rstrip(b"\0").decode(errors="replace")
            if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
                raise Fault("compile_error", log or status.name)
            return Compiled(_fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), log)
        finally:
            nvrtc.nvrtcDestroyProgram(program)


def load() -> None:
    """Do the work that a process's first build would otherwise wait for, before the device is known."""
    warm_up(_ANY_CAPABILITY)


def warm_up(capability: int) -> None:
    compile_binary(Build(Source("nothing.cu", ""), ()), capability)


def compile_binary(build: Build, capability: int) -> bytes:
    return Compiler(capability).compile(build).cubin


def _fetch(program: Any, get_size: Any, get: Any) -> bytes:
    answer = bytearray(get_size(program)[1])
    get(program, answer)
    return bytes(answer)
