"""What the cost estimates share. The figures are an H100's; on other cards only the order of configs matters."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import size_of
from tilewright.kernels.gemm.cuda.passes import Matrix, Output, operands
from tilewright.kernels.grouped_gemm.problem import AnyGemm
from tilewright.kernels.plan import ceil_div

LAUNCH_US = 4.4  # a launch that loads a few bytes and stores them
CLOCKS_PER_US = 1700
MEMORY_BYTES_PER_US = 3.2e6
L2_BYTES_PER_US = 7.0e6
_FURTHER_LAUNCH_US = 1.5


@lru_cache(maxsize=64)
def repacking_us(problem: AnyGemm, read: Callable[[AnyGemm], Sequence[Matrix]]) -> float:
    """For the copies that it takes to have A and B as `read` gives them."""
    pairs = zip(operands(problem), read(problem), strict=True)
    moved = [
        given.batch * given.rows * given.length * size_of(given.dtype) + packed.size_bytes
        for given, packed in pairs
        if packed != given
    ]
    return _FURTHER_LAUNCH_US * len(moved) + sum(moved) / MEMORY_BYTES_PER_US


def reduction_us(output: Output) -> float:
    if not output.two_pass:
        return 0.0
    problem, splits = output.problem, output.splits
    partial_bytes = splits * problem.batch * problem.m * problem.n * max(4, size_of(problem.dtype))
    return _FURTHER_LAUNCH_US + 0.03 * splits + 2 * partial_bytes / MEMORY_BYTES_PER_US


def reading_us(problem: AnyGemm) -> float:
    """Both operands once from memory."""
    rows = problem.batch * problem.m + (min(problem.groups, problem.m) or problem.batch) * problem.n
    return rows * problem.k * size_of(problem.dtype) / MEMORY_BYTES_PER_US


def split_k_counts(problem: AnyGemm, device: Device) -> list[int]:
    """Splitting k pays only where the output has too few tiles to fill the device."""
    if problem.groups:
        return [1]
    tiles = problem.batch * ceil_div(problem.m, 128) * ceil_div(problem.n, 128)
    most = min(problem.k // 128, 4 * device.compute_units // tiles)
    return [count for count in (1, 2, 3, 4, 8, 16, 32, 64, 128, 256) if count == 1 or count <= most]
