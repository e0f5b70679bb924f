"""Lists and describes SYCL devices."""

import os
import socket
from importlib import metadata
from pathlib import Path
from typing import Any

import dpctl

from tilewright.kernels.device import Device
from tilewright.protocol.fleet import Environment
from tilewright.runners.backends.sycl import opencl_api
from tilewright.runners.local_device import LocalDevice

_TIMING = "device events, caches evicted by a read pass"
_XMX_EXTENSION = "cl_intel_subgroup_matrix_multiply_accumulate"  # which `matrix.clh` calls


def usable_devices() -> list[Any]:
    """Return the OpenCL devices with unified shared memory: only that back end builds from OpenCL C."""
    # The CPU runtime from pip is found only if the loader is told of it before the first enumeration.
    named = [name for name in os.environ.get("OCL_ICD_FILENAMES", "").split(":") if name]
    for runtime in metadata.distributions(name="intel-opencl-rt"):
        named += [str(Path(file.locate()).resolve()) for file in runtime.files or () if file.name == "libintelocl.so"]
    os.environ["OCL_ICD_FILENAMES"] = ":".join(dict.fromkeys(named))
    return [device for device in dpctl.get_devices(backend="opencl") if device.has_aspect_usm_shared_allocations]


def found() -> list[LocalDevice]:
    return [_describe(device, index) for index, device in enumerate(usable_devices())]


def _describe(sycl: Any, index: int) -> LocalDevice:
    # A CPU with half its cores taken away is another device, as far as any timing goes.
    cores = f"{sycl.max_compute_units} core{'s' * (sycl.max_compute_units > 1)}"
    model = f"{sycl.name.strip()} ({cores})" if sycl.is_cpu else sycl.name.strip()
    xmx = not sycl.is_cpu and _XMX_EXTENSION in opencl_api.extensions(sycl.name)
    features = {"fp16": sycl.has_aspect_fp16, "fp64": sycl.has_aspect_fp64, "xmx": xmx}
    device = Device(
        name=f"{socket.gethostname()}/sycl:{index}",
        model=model,
        backend="sycl",
        kind="cpu" if sycl.is_cpu else "gpu",
        compute_units=sycl.max_compute_units,
        max_group_size=sycl.max_work_group_size,
        shared_bytes=sycl.local_mem_size,
        cache_bytes=max(sycl.global_mem_cache_size, _last_level_cache_bytes() if sycl.is_cpu else 0),
        memory_bytes=sycl.global_mem_size,
        sub_group_sizes=tuple(sycl.sub_group_sizes),
        vector_bytes=4 * sycl.native_vector_width_float if sycl.is_cpu else 16,
        features=tuple(name for name, present in features.items() if present),
    )
    target = os.environ.get("CL_CONFIG_CPU_TARGET_ARCH") if sycl.is_cpu else None
    compiler = f"{sycl.sycl_platform.name} {sycl.driver_version}" + (f" for {target}" if target else "")
    environment = Environment(device_model=model, driver=sycl.driver_version, compiler=compiler, timing=_TIMING)
    return LocalDevice(device, environment, index)


def _last_level_cache_bytes() -> int:
    """Return the size of the CPU's largest cache. The runtime reports a core's L2, which is too small to evict L3."""
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    return max((int(size.read_text().strip().removesuffix("K")) * 1024 for size in sizes), default=32 * 2**20)
