"""Lists and describes NVIDIA GPUs. A command waits for this, so it loads no pydantic."""

import socket
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pynvml
from cuda.bindings import driver

from tilewright.kernels import features
from tilewright.runners.backends.cuda.status import checked
from tilewright.runners.compile import nvrtc

_TIMING = "CUDA events behind a hold, L2 evicted by a read pass"
_NAME_BYTES = 256


def found() -> list[dict[str, Any]]:
    """The fields of each `LocalDevice`."""
    with ThreadPoolExecutor(1) as pool:
        starting = pool.submit(driver.cuInit, 0)  # which takes as long as the import
        import cupy

    pynvml.nvmlInit()
    count = cupy.cuda.runtime.getDeviceCount()  # a GPU is of no use if CuPy is broken, or too new for the driver
    checked(starting.result(), "starting the driver")
    return [_describe(index) for index in range(count)]


def _describe(index: int) -> dict[str, Any]:
    doing = f"describing GPU {index}"
    card = checked(driver.cuDeviceGet(index), doing)

    def ask(attribute: str) -> int:
        code = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{attribute}")
        return int(checked(driver.cuDeviceGetAttribute(code, card), doing))

    model = checked(driver.cuDeviceGetName(_NAME_BYTES, card), doing).partition(b"\0")[0].decode()
    capability = 10 * ask("COMPUTE_CAPABILITY_MAJOR") + ask("COMPUTE_CAPABILITY_MINOR")
    device = {
        "name": f"{socket.gethostname()}/cuda:{index}",
        "model": model,
        "backend": "cuda",
        "kind": "gpu",
        "capability": capability,
        "compute_units": ask("MULTIPROCESSOR_COUNT"),
        "max_group_size": ask("MAX_THREADS_PER_BLOCK"),
        "shared_bytes": ask("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        "cache_bytes": ask("L2_CACHE_SIZE"),
        "memory_bytes": checked(driver.cuDeviceTotalMem(card), doing),
        "sub_group_sizes": (ask("WARP_SIZE"),),
        "features": features.of_capability(capability),
    }
    versions = {"driver": pynvml.nvmlSystemGetDriverVersion(), "compiler": nvrtc.version()}
    return {
        "device": device,
        "environment": {"device_model": model, "timing": _TIMING, **versions},
        "index": index,
        "slot": f"{ask('PCI_DOMAIN_ID'):04x}:{ask('PCI_BUS_ID'):02x}:{ask('PCI_DEVICE_ID'):02x}",
    }
