"""Measures what a device can do at most, with small kernels of ours, once for each environment."""

import hashlib
import tempfile
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from tilewright.kernels.device import Device
from tilewright.kernels.plan import Plan
from tilewright.protocol.environment_settings import Settings
from tilewright.protocol.roofline import Ceilings
from tilewright.runners.backends.base import Backend
from tilewright.runners.local_device import LocalDevice

_RUNS = {"cpu": 15, "gpu": 5}
_MIB = 2**20


def ceilings_of(backend: Backend, local: LocalDevice, again: bool = False) -> Ceilings:
    """Return the environment's stored ceilings. If there are none, or `again`, measure and store them."""
    digest = hashlib.sha256(local.environment.model_dump_json().encode()).hexdigest()[:16]
    path = Settings().home / "ceilings" / f"{digest}.json"
    stored = None
    with suppress(OSError, ValidationError):
        stored = Ceilings.model_validate_json(path.read_bytes()).valid_on(local.device)
    if stored and not again:
        return stored
    ceilings = measure(backend, local.device)
    ceilings = ceilings.raised_to(stored or ceilings)
    with suppress(OSError):  # a home that cannot be written to costs only a measurement at each start
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
            draft.write(ceilings.model_dump_json())
        Path(draft.name).replace(path)
    return ceilings


def measure(backend: Backend, device: Device) -> Ceilings:
    """Take the best of several runs of each microbenchmark, in turns, so that a busy moment spoils none wholly."""
    size_bytes = _streamed_bytes(device)
    data = backend.allocate(size_bytes)
    backend.arrays.fill(data, 1)
    program, microbenchmarks = backend.microbenchmarks(size_bytes)
    calls = [
        backend.bind(program, Plan((microbenchmark.launch,)), {"data": data}) for microbenchmark in microbenchmarks
    ]
    for call in calls:
        call.run()
    per_us: dict[str, float] = {}
    for microbenchmark, call in [*zip(microbenchmarks, calls, strict=True)] * _RUNS[device.kind]:
        rate = microbenchmark.amount / call.time_us(cold="traffic" in microbenchmark.ceilings)
        per_us |= {name: max(rate, per_us.get(name, 0.0)) for name in microbenchmark.ceilings}
    read, traffic = per_us.pop("read"), per_us.pop("traffic")
    tflop_s = {kind: rate / 1e6 for kind, rate in per_us.items()}
    return Ceilings(read_gb_s=read / 1e3, traffic_gb_s=traffic / 1e3, tflop_s=tflop_s).valid_on(device)


def _streamed_bytes(device: Device) -> int:
    """Return enough bytes to hide the launch, yet on a CPU so few that some runs have the cores alone."""
    wanted = min(16 * device.compute_units, 512) * _MIB if device.kind == "cpu" else 4096 * _MIB
    return min(wanted, device.memory_bytes // 8) // _MIB * _MIB
