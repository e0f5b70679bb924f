"""The constants of the cost estimates, which the TOML file beside this holds by device, and shared estimates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from tilewright.kernels.cost_tables import table_for
from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import size_of
from tilewright.kernels.gemm.cuda.extra_launches import Matrix, Output, operands
from tilewright.kernels.grouped_gemm.problem import AnyGemm
from tilewright.kernels.plan import ceil_div

PATH = Path(__file__).with_suffix(".toml")


@dataclass(frozen=True)
class WgmmaRates:
    """The constants of hopper_cost.py. Its limits overlap in the fit, so one alone is not a rate of the hardware."""

    tensor_clocks_per_us: float
    idle_boost: float  # the power that idle SMs leave makes the others faster
    line_us: float  # and a line of shared memory takes some from the tensor cores
    shared_lines_per_us: float
    strip_us: float  # for each narrow strip of a transposed Y
    step_us: float
    stage_us: float  # to set up a stage of the ring
    latency_us: float  # of a load from memory
    held_stages: float  # that the consumers hold on average, so that no load is under way for them
    unit_bytes_per_us: float  # that one SM can take in
    l2_bytes_per_us: float
    neighbour_share: float  # so many blocks in a row get Y by one request
    later_neighbour_share: float  # or over several waves, as they fall out of step
    crowd: float  # the other SMs with which one can share a request
    straddling: float  # rows that do not start on cache lines
    staged_elements_per_us: float
    direct_elements_per_us: float
    exposed_share: float  # of a store between two tiles, with nothing to hide it
    restart_us: float  # of a block for each tile, in place of a persistent one
    multicast_us: float
    split_us: float
    split_bytes_per_us: float
    unaligned: float  # stores by threads hold the products up, unless the other consumer has its turn then
    unstreamed: float
    zero_line_us: float  # TMA fills a line with zeros more slowly than it loads one
    kept_share: float  # of L2, that can pass through before half of what was there is gone
    leak: float  # of an operand, read again for each doubling of the blocks that share it
    streamed_leak: float  # likewise, if L2 is told to drop it
    in_step: float  # of that, for Y, which neighbouring blocks share
    dirty_share: float  # of L2, which output can fill before it has to reach memory
    piece_us: float  # the wait for one piece of an FP8 product
    promoted_elements_per_us: float  # of one consumer
    promoting: float  # the power that it takes from the tensor cores, and twice that with block scales
    register_slab_us: float  # to load 64 rows of a panel of X into the registers
    short_runs: float  # a thin problem reads more slowly if a stage takes only 128 bytes from each row
    activated_elements_per_us: float
    idle_us: float  # a thin problem's reading starts and ends more slowly, by this times the share of idle SMs
    prefetch_us: float  # that PREFETCH saves
    lead_share: float  # of a store's time, which LEAD leaves exposed
    handover_elements_per_us: float  # of stream-K's accumulators, from one block to the next


@dataclass(frozen=True)
class DriftRates:
    """The constants of hopper_cost.py's `drift_us`. All but the first two are shares by which the traffic grows."""

    bytes_per_us: float  # that the SMs get from L2 if they are nearly in step
    half_panels: float  # of k, by which half of the drift has come
    long_k: float
    odd_band: float  # neighbouring SMs then lie in different columns
    band_row: float  # for each row of a band, if there are several bands
    short_band: float  # for a last band of one row, whose blocks share Y with no neighbour
    later_waves: float
    cluster: float
    wide_cluster: float  # further, for more than two blocks
    pingpong: float  # by which it shrinks
    y_share: float  # of Y's lines, which neighbours ask for together
    memory: float  # of the memory's time, which comes on top


@dataclass(frozen=True)
class SkinnyRates:
    """The constants of skinny.py."""

    turn_us: float  # for a warp's loads to arrive
    row_share: float  # of the time, if a warp reads one row at a time
    column_us: float  # wider tiles end less evenly


@dataclass(frozen=True)
class StreamKRates:
    """The constants of streamk.py."""

    # The multiply-adds of one SM, by type and by the sides of a tile, the shorter first.
    products_per_us: Mapping[str, Mapping[str, float]] = field(hash=False)


@dataclass(frozen=True)
class Rates:
    """The constants of one device model. On another, only the order in which they put configs means anything."""

    launch_us: float  # a launch that loads a few bytes and stores them
    further_launch_us: float
    clocks_per_us: float
    memory_bytes_per_us: float
    l2_bytes_per_us: float
    unit_bytes_per_us: float  # that one SM can take in or store
    start_us: float  # to fill a pipeline, and to store
    wgmma: WgmmaRates
    wgmma_drift: DriftRates
    skinny: SkinnyRates
    streamk: StreamKRates

    def repacking_us(self, problem: AnyGemm, read: Callable[..., Sequence[Matrix]], *options: bool) -> float:
        """Return the time of the copies that it takes to have A and B as `read(problem, *options)` gives them."""
        moved = _repacked_bytes(problem, read, *options)
        return self.further_launch_us * len(moved) + sum(moved) / self.memory_bytes_per_us

    def second_pass_us(self, output: Output) -> float:
        if not output.two_pass:
            return 0.0
        return self.further_launch_us + 0.03 * output.splits + 2 * output.matrix.size_bytes / self.memory_bytes_per_us

    def reading_us(self, problem: AnyGemm) -> float:
        """Return the time of reading both operands once from memory."""
        rows = problem.batch * problem.m + (min(problem.groups, problem.m) or problem.batch) * problem.n
        return rows * problem.k * size_of(problem.dtype) / self.memory_bytes_per_us


@lru_cache(maxsize=64)
def _of_model(model: str) -> Rates:
    table = table_for(PATH, model)
    return Rates(
        wgmma=WgmmaRates(**table.pop("wgmma")),
        wgmma_drift=DriftRates(**table.pop("wgmma_drift")),
        skinny=SkinnyRates(**table.pop("skinny")),
        streamk=StreamKRates(**table.pop("streamk")),
        **table,
    )


def of(device: Device) -> Rates:
    """Return the table that is named by a word of the device's model, or else the first."""
    return _of_model(device.model)


@lru_cache(maxsize=64)
def _repacked_bytes(problem: AnyGemm, read: Callable[..., Sequence[Matrix]], *options: bool) -> list[int]:
    return [
        given.batch * given.rows * given.length * size_of(given.dtype) + packed.size_bytes
        for given, packed in zip(operands(problem), read(problem, *options), strict=True)
        if packed != given
    ]


def split_k_counts(problem: AnyGemm, device: Device) -> list[int]:
    """Splitting k pays only where the output has too few tiles to fill the device."""
    if problem.groups:
        return [1]
    tiles = problem.batch * ceil_div(problem.m, 128) * ceil_div(problem.n, 128)
    most = min(problem.k // 128, 4 * device.compute_units // tiles)
    return [count for count in (1, 2, 3, 4, 8, 16, 32, 64, 128, 256) if count == 1 or count <= most]
