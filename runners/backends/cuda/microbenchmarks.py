"""The launches of `microbenchmarks.cu`, and the work that each does."""

from tilewright.kernels.device import Device
from tilewright.kernels.plan import Build, Launch, Pointer, Scalar
from tilewright.kernels.source import Source
from tilewright.runners.backends.base import Microbenchmark

BUILD = Build(Source.beside(__file__, "microbenchmarks.cu"), ())

_GROUP, _LOADS, _CHAINS = 256, 4, 8
_VECTOR_BYTES = 16
_STEPS = 1024


def microbenchmarks(device: Device, size_bytes: int) -> list[Microbenchmark]:
    def streaming(entry: str, loads: int) -> Launch:
        return Launch(entry, (size_bytes // (_GROUP * loads * _VECTOR_BYTES),), (_GROUP,), (Pointer("data"),))

    def multiplying(types: tuple[str, ...], entry: str, threads: int, products: int, groups: int = 8) -> Microbenchmark:
        """Describe a loop in which some threads share each step's products, with `groups` for each SM."""
        launch = Launch(entry, (groups * device.compute_units,), (_GROUP,), (Pointer("data"), Scalar(_STEPS)))
        return Microbenchmark(types, launch, 2 * products * _STEPS * launch.groups[0] * _GROUP // threads)

    found = [
        Microbenchmark(("read", "traffic"), streaming("read_memory", _LOADS), size_bytes),
        Microbenchmark(("traffic",), streaming("update_memory", 1), 2 * size_bytes),
        multiplying(("f32",), "fma_f32", 1, 16 * _CHAINS),
        multiplying(("f64",), "fma_f64", 1, 16 * _CHAINS, groups=4),
    ]
    if device.has("mma"):
        found += [
            multiplying(("f16", "bf16"), "mma_16_bits", 32, _CHAINS * 16 * 8 * 16),
            multiplying(("tf32",), "mma_32_bits", 32, _CHAINS * 16 * 8 * 8),
            multiplying(("f64",), "mma_64_bits", 32, _CHAINS * 16 * 8 * 8, groups=2),
        ]
    if device.has("wgmma"):
        found += [
            multiplying(("f16", "bf16"), "wgmma_16_bits", 128, 4 * 64 * 256 * 16, groups=1),
            multiplying(("tf32",), "wgmma_32_bits", 128, 4 * 64 * 256 * 8, groups=1),
        ]
    return found
