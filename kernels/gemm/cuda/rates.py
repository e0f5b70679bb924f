"""What the cost estimates share. The figures are an H100's; on other cards only the order of configs matters."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import size_of
from tilewright.kernels.gemm.cuda.passes import Matrix, factors
from tilewright.kernels.gemm.problem import Gemm
from tilewright.kernels.plan import ceil_div

LAUNCH_US = 4.4  # a launch that loads a few bytes and stores them
CLOCKS_PER_US = 1700
MEMORY_BYTES_PER_US = 3.2e6
L2_BYTES_PER_US = 7.0e6
_FURTHER_LAUNCH_US = 1.5


@lru_cache(maxsize=64)
def repacking_us(problem: Gemm, read: Callable[[Gemm], Sequence[Matrix]]) -> float:
    """For the copies that it takes to have A and B as `read` gives them."""
    pairs = zip(factors(problem), read(problem), strict=True)
    moved = [
        given.batch * given.rows * given.length * size_of(given.dtype) + packed.size_bytes
        for given, packed in pairs
        if packed != given
    ]
    return _FURTHER_LAUNCH_US * len(moved) + sum(moved) / MEMORY_BYTES_PER_US


def summing_us(problem: Gemm, slices: int) -> float:
    if slices == 1:
        return 0.0
    partial_bytes = slices * problem.batch * problem.m * problem.n * max(4, size_of(problem.dtype))
    return _FURTHER_LAUNCH_US + 0.03 * slices + 2 * partial_bytes / MEMORY_BYTES_PER_US


def reading_us(problem: Gemm) -> float:
    """Both factors once from memory."""
    return problem.batch * (problem.m + problem.n) * problem.k * size_of(problem.dtype) / MEMORY_BYTES_PER_US


def slice_counts(problem: Gemm, device: Device) -> list[int]:
    """Slices of k pay only where the output has too few tiles to fill the device."""
    tiles = problem.batch * ceil_div(problem.m, 128) * ceil_div(problem.n, 128)
    most = min(problem.k // 128, 4 * device.compute_units // tiles)
    return [count for count in (1, 2, 3, 4, 8, 16, 32, 64, 128, 256) if count == 1 or count <= most]
