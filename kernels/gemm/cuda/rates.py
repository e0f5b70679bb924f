"""What the cost estimates share. The figures are an H100's; on other cards only the order of configs matters."""

from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import size_of
from tilewright.kernels.gemm.problem import Gemm

LAUNCH_US = 6.0  # an empty launch, and the first load's way from memory
CLOCKS_PER_US = 1700
MEMORY_BYTES_PER_US = 3.0e6
L2_BYTES_PER_US = 7.0e6
_FURTHER_LAUNCH_US = 1.5


def repacking_us(problem: Gemm, dtype: str) -> float:
    total_us, size = 0.0, size_of(problem.dtype)
    for ld, rows in ((problem.lda, problem.m), (problem.ldb, problem.n)):
        if dtype != problem.dtype or ld * size % 16:
            moved_bytes = problem.batch * rows * problem.k * (size + size_of(dtype))
            total_us += _FURTHER_LAUNCH_US + moved_bytes / MEMORY_BYTES_PER_US
    return total_us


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
    tiles = problem.batch * -(-problem.m // 128) * -(-problem.n // 128)
    most = min(problem.k // 128, 4 * device.compute_units // tiles)
    return [count for count in (1, 2, 3, 4, 8, 16, 32, 64, 128, 256) if count == 1 or count <= most]
