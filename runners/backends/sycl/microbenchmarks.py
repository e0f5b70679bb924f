"""The launches of `microbenchmarks.cl`, and the work that each does."""

from tilewright.kernels import opencl
from tilewright.kernels.device import Device
from tilewright.kernels.plan import Build, Launch, Pointer, Scalar
from tilewright.kernels.source import Source
from tilewright.runners.backends.base import Microbenchmark

_STREAMS = 8
_CHAINS = 12  # enough to hide an FMA's latency, and few enough for 16 registers
_FLOAT_BYTES = 4


def build(device: Device) -> Build:
    lanes = _lanes(device)
    doubles = lanes // 2 if device.has("fp64") else 0
    macros = {"CPU": device.kind == "cpu", "LANES": lanes, "DOUBLES": doubles, "STREAMS": _STREAMS, "CHAINS": _CHAINS}
    defines = tuple((name, str(int(value))) for name, value in macros.items())
    return Build(Source.beside(__file__, "microbenchmarks.cl"), defines, opencl.OPTIONS)


def microbenchmarks(device: Device, size_bytes: int) -> list[Microbenchmark]:
    cpu = device.kind == "cpu"
    group, steps = (1, 2**18) if cpu else (128, 2**13)
    items, lanes = device.compute_units * group, _lanes(device)

    def launch(entry: str, count: int) -> Launch:
        return Launch(entry, (device.compute_units,), (group,), (Pointer("data"), Scalar(count, "i64")))

    turn_bytes = items * _STREAMS * lanes * _FLOAT_BYTES
    count = size_bytes // turn_bytes * 99 // 100  # streams a power of two apart would fight over the cache's sets
    flops = 2 * items * steps * _CHAINS * lanes
    # Without a matrix unit the narrow types are computed as f32. With one, their ceiling is left unknown.
    narrow = () if device.has("xmx") else ("f16", "bf16", "tf32")
    found = [
        Microbenchmark(("read", "traffic"), launch("read_memory", count), count * turn_bytes),
        Microbenchmark(("traffic",), launch("update_memory", count), 2 * count * turn_bytes),
        Microbenchmark(("f32", *narrow), launch("fma_f32", steps), flops),
    ]
    return [*found, Microbenchmark(("f64",), launch("fma_f64", steps), flops // 2)] if device.has("fp64") else found


def _lanes(device: Device) -> int:
    return max(4, opencl.lanes("f32", device))
