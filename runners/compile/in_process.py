"""A binary for a process that needs only a few, and so has no pool of compilers."""

from tilewright.kernels.plan import Build
from tilewright.runners.compile.cache import BinaryCache
from tilewright.runners.compile.nvrtc import Compiler
from tilewright.runners.local_device import LocalDevice


def binary_of(local: LocalDevice, build: Build) -> bytes:
    cache = BinaryCache(local)
    if (cubin := cache.get(build)) is None:
        cubin = Compiler(local.device.capability).compile(build).cubin
        cache.put(build, cubin)
    return cubin
