"""The registry of back ends, as plain data. Each has a folder of its name in `runners/backends`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias


@dataclass(frozen=True)
class BackendSpec:
    """What the service and the families know of a back end without loading it."""

    languages: tuple[str, ...]  # those whose kernels it launches; built-in families are written in the first
    library: str  # the module without which it finds no device
    extra: str  # the extra that installs the library
    compiles_ahead: bool = False  # toolchains make its binaries away from the device; otherwise its `load` compiles
    gpu_vendor: str | None = None  # the PCI vendor whose GPUs it must serve, or else report as unusable
    switch: str | None = None  # an environment variable that must be 1, for a back end that is used on request only


BACKENDS = {
    "cuda": BackendSpec(("cuda", "triton"), "cupy", "cuda13 or cuda12", compiles_ahead=True, gpu_vendor="0x10de"),
    "sycl": BackendSpec(("opencl",), "dpctl", "sycl"),
    "interpreter": BackendSpec(("triton",), "triton", "triton", switch="TRITON_INTERPRET"),
}

if TYPE_CHECKING:
    BackendName: TypeAlias = str
    Language: TypeAlias = str
else:
    BackendName = Literal[tuple(BACKENDS)]
    Language = Literal[tuple(language for spec in BACKENDS.values() for language in spec.languages)]
