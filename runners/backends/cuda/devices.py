"""Lists and describes NVIDIA GPUs. A command waits for this, so it loads no pydantic."""

import socket
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from cuda.bindings import driver

from tilewright.kernels import device_features
from tilewright.runners.backends.cuda.driver_errors import checked
from tilewright.runners.compile.triton.versions import installed as triton_version

_TIMING = "CUDA events behind a hold, L2 evicted by a read pass"
_NAME_BYTES = 256


def start_driver() -> Future[Any]:
    """Initialise the driver on a thread, which takes as long as importing CuPy."""
    return ThreadPoolExecutor(1).submit(driver.cuInit, 0)


def start_compiler() -> None:
    """Load NVRTC on a thread, for the worker's own kernels."""
    from tilewright.runners.compile import nvrtc

    ThreadPoolExecutor(1).submit(nvrtc.load)


def found() -> list[dict[str, Any]]:
    """Return the fields of each `LocalDevice`."""
    starting = start_driver()
    import cupy

    count = cupy.cuda.runtime.getDeviceCount()  # a GPU is of no use if CuPy is broken, or too new for the driver
    checked(starting.result(), "starting the driver")
    described = [describe(index) for index in range(count)]
    for each in described:
        each["device"]["features"] += ("energy",) * _has_energy_counter(f"{each['slot']}.0")
    return [{**each, "environment": environment(each["device"]["model"])} for each in described]


def _has_energy_counter(pci_bus_id: str) -> bool:
    import pynvml

    pynvml.nvmlInit()
    try:
        return bool(pynvml.nvmlDeviceGetTotalEnergyConsumption(pynvml.nvmlDeviceGetHandleByPciBusId(pci_bus_id)))
    except pynvml.NVMLError:
        return False


def environment(model: str) -> dict[str, str]:
    """Return the fields of an `Environment`."""
    import pynvml

    from tilewright.runners.compile import nvrtc

    pynvml.nvmlInit()
    versions = {"driver": pynvml.nvmlSystemGetDriverVersion(), "compiler": nvrtc.version()}
    return {"device_model": model, "timing": _TIMING, **versions}


def describe(index: int) -> dict[str, Any]:
    """Return the fields of a `LocalDevice` that the driver alone can tell, which are all but its environment."""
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
        "features": (*device_features.of_capability(capability), *(["triton"] if triton_version() else [])),
    }
    return {
        "device": device,
        "index": index,
        "slot": f"{ask('PCI_DOMAIN_ID'):04x}:{ask('PCI_BUS_ID'):02x}:{ask('PCI_DEVICE_ID'):02x}",
    }
