"""The values of the Hopper family's parameters that can pay on a problem."""

import itertools
import math
from collections.abc import Callable

from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import FP8, size_of
from tilewright.kernels.family import Config, Params
from tilewright.kernels.gemm.cuda import cost_constants
from tilewright.kernels.gemm.cuda.hopper_shape import Epilogue, Stream, output_of, panel_k
from tilewright.kernels.grouped_gemm.problem import AnyGemm
from tilewright.kernels.plan import ceil_div

_FITTED_WIDTHS = 6
_LEAD = 5
_LARGE_BYTES = 2**24
_STREAM_K_FLOPS = 1.2e11  # with less work, handing the accumulators over costs more than an even last wave saves


def dense_params(problem: AnyGemm, device: Device, cost_us: Callable[[Config], float]) -> Params:
    """Splitting k pays only with too few tiles for the SMs, and overlapping tiles only with more than enough.

    `cost_us` is infinite for a config that is not legal.
    """
    tiles = problem.batch * ceil_div(problem.m, 128) * ceil_div(problem.n, 128)
    few, very_few, fp8 = tiles < device.compute_units, tiles < 16, problem.dtype in FP8
    short = min(problem.m, problem.n)
    splits = [
        count for count in cost_constants.split_k_counts(problem, device) if count * tiles <= device.compute_units
    ]
    splits = [1, *splits[1:][-3:]] if very_few else [1]
    epilogues = [Epilogue.IN_RING] if few else [Epilogue.IN_RING, Epilogue.STAGED, Epilogue.DEFERRED]
    if not _can_stage(problem):
        epilogues = [Epilogue.DIRECT]
    elif len(splits) > 1 or short <= (64 if problem.gated else 16):
        epilogues.append(Epilogue.DIRECT)
    thin = few or short <= (128 if fp8 else 64)
    panels = (1,) if not thin else (2, 4) if fp8 and short <= 64 else (1, 2)
    widths = _widths(problem, epilogues[0] if few or len(epilogues) == 1 else Epilogue.STAGED, cost_us)
    if not thin and (fp8 or problem.activation != "none"):  # as wide as the registers allow beside further values
        widths = sorted({*widths, 192})
    long = not thin and problem.flops >= _STREAM_K_FLOPS
    paces = _paces(problem, device)
    heights = (64, 128) if any(paces) else (64, 128, 256) if short <= 64 or very_few else (64, 128, 192, 256)
    return {
        "SWAP": (0, 1),
        "TILE_M": heights,
        "TILE_N": widths,
        "TILE_K": [count * panel_k(problem) for count in panels],
        "STAGES": (0,) if long else (0, 6) if 32 < short <= 64 and not fp8 else (0, 4),
        "PINGPONG": (0,) if thin or fp8 else (0, 1),
        "CLUSTER_M": (1,) if very_few else (1, 2),
        "CLUSTER_N": (1,) if very_few or (fp8 and short <= 16) else (1, 2),
        "SPLIT": [1, 2, 4, 8][: 4 if tiles <= 16 else 3 if tiles <= 64 else 2 if few or (fp8 and short <= 16) else 1],
        "SLICES": splits,
        "EPILOGUE": [int(epilogue) for epilogue in epilogues],
        "BAND": (8,) if short <= 512 else (4, 8) if few else (8, 16),
        "STREAM": [int(stream) for stream in _streams(problem, device.cache_bytes)],
        "STREAM_K": (0, 1) if long else (0,),
        "PREFETCH": (_prefetched_lines(problem),),
        "LEAD": (_LEAD,),
        "EARLY_RELEASE": _early_releases(problem),
        "PACE": paces,
        **({"IN_FLIGHT": (1, 2) if thin else (1,)} if fp8 else {}),
        **({"X_FROM_REGISTERS": (0, 1)} if _has_transposed_tf32(problem) else {}),
    }


def grouped_params(problem: AnyGemm) -> Params:
    """Only the device knows the tiles, so blocks are persistent and k is never split."""
    rows, fp8 = _usual_rows(problem), problem.dtype in FP8
    epilogues = [Epilogue.STAGED, Epilogue.DIRECT if rows <= 16 else Epilogue.DEFERRED]
    return {
        "SWAP": (0, 1),
        "TILE_M": (64, 128) if rows <= 64 else (64, 128, 192),
        "TILE_N": [width for width in (8, 16, 32, 64, 128, 192, 256) if min(rows, 128) <= width <= max(128, 4 * rows)],
        "TILE_K": [count * panel_k(problem) for count in ((2, 4) if rows <= 16 else (1, 2) if rows <= 128 else (1,))],
        "STAGES": (0,),
        "PINGPONG": (0,) if rows <= 64 or fp8 else (0, 1),
        "CLUSTER_M": (1,) if rows <= 16 else (1, 2),
        "CLUSTER_N": (1,) if rows <= 16 else (1, 2),
        "SPLIT": (1,),
        "SLICES": (1,),
        "EPILOGUE": [int(epilogue) for epilogue in (epilogues if _can_stage(problem) else [Epilogue.DIRECT])],
        "BAND": (8,) if rows <= 128 else (8, 16),
        "STREAM": [int(stream) for stream in _streams(problem)],
        "WIDTH_UNIT": (0,) if fp8 else (0, 16) if rows <= 64 else (0, 16, 32),
        **({"IN_FLIGHT": (1, 2) if rows <= 64 else (1,)} if fp8 else {}),
    }


def plain_config(problem: AnyGemm) -> dict[str, int]:
    """Return a config that is legal for every problem."""
    tile = {"SWAP": 0, "TILE_M": 128, "TILE_N": 128, "TILE_K": panel_k(problem), "STAGES": 0, "PINGPONG": 0}
    ones = dict.fromkeys(("CLUSTER_M", "CLUSTER_N", "SPLIT", "SLICES"), 1)
    dense = {"STREAM_K": 0, "PREFETCH": _prefetched_lines(problem), "LEAD": _LEAD, "PACE": 0}
    dense["EARLY_RELEASE"] = _early_releases(problem)[0]
    return {
        **tile,
        **ones,
        **{"EPILOGUE": int(Epilogue.DIRECT), "BAND": 8, "STREAM": int(_streams(problem)[0])},
        **({"WIDTH_UNIT": 0} if problem.groups else dense),
        **({"IN_FLIGHT": 1} if problem.dtype in FP8 else {}),
        **({"X_FROM_REGISTERS": 0} if _has_transposed_tf32(problem) else {}),
    }


def _widths(problem: AnyGemm, epilogue: Epilogue, cost_us: Callable[[Config], float]) -> list[int]:
    """Of the 32 values of TILE_N, those that fill the SMs best in a plain config, and the powers of two."""
    costs_us: dict[int, float] = {}
    plain = plain_config(problem) | {"EPILOGUE": epilogue}
    for swap, height, width, split in itertools.product((0, 1), (64, 128, 256), range(16, 257, 8), (1, 2)):
        own_us = cost_us(plain | {"SWAP": swap, "TILE_M": height, "TILE_N": width, "SPLIT": split})
        if own_us < costs_us.get(width, math.inf):
            costs_us[width] = own_us
    narrowest = min(64, 1 << (max(8, min(problem.m, problem.n)) - 1).bit_length())
    return sorted({narrowest, 64, 128, 256, *sorted(costs_us, key=costs_us.__getitem__)[:_FITTED_WIDTHS]})


def _prefetched_lines(problem: AnyGemm) -> int:
    """Where the tensor cores are the limit, lines beyond the first stages only delay those."""
    return 4 if min(problem.m, problem.n) <= 256 or problem.m + problem.n <= 2048 else 2


def _waits_for_memory(problem: AnyGemm, most_rows: int) -> bool:
    """Whether one operand has at most so many rows, and the other takes several microseconds to read.

    Only 16-bit types count, since what depends on this was measured on no other.
    """
    short, long = sorted((problem.m, problem.n))
    return size_of(problem.dtype) == 2 and short <= most_rows and 2 * problem.batch * long * problem.k >= _LARGE_BYTES


def _early_releases(problem: AnyGemm) -> tuple[int, ...]:
    """Where the loads are not late, asking whether they are only holds the products up."""
    if not _waits_for_memory(problem, 256):
        return (0,)
    if _waits_for_memory(problem, 64):
        return (1,)
    return (0, 1) if max(problem.m, problem.n) > 2048 else (0,)  # fewer tiles already have many ways to split k


def _paces(problem: AnyGemm, device: Device) -> tuple[int, ...]:
    """The table's rate may be another card's, so a pace is never the only choice."""
    if not _waits_for_memory(problem, 64):
        return (0,)
    return 0, round(cost_constants.of(device).memory_bytes_per_us / 1000)


def _streams(problem: AnyGemm, cache_bytes: int = 0) -> tuple[Stream, ...]:
    """An operand that fits `cache_bytes` can stay there from one call to the next, unless it is streamed."""
    short, long = sorted((_usual_rows(problem), problem.n))
    larger = Stream.B if problem.n == long else Stream.A
    if short > 512 or long < 4 * short:
        return (Stream.NEITHER,)
    if short > 64 or problem.layout != "nt":
        return Stream.NEITHER, larger
    fits = problem.batch * long * problem.k * size_of(problem.dtype) <= 0.8 * cache_bytes
    return (larger, Stream.NEITHER) if fits else (larger,)


def _usual_rows(problem: AnyGemm) -> int:
    """The rows of A that one B is multiplied with."""
    return ceil_div(problem.m, problem.groups or 1)


def _can_stage(problem: AnyGemm) -> bool:
    return size_of(problem.out_dtype) == 2 and not output_of(problem, plain_config(problem)).two_pass


def _has_transposed_tf32(problem: AnyGemm) -> bool:
    return problem.compute == "tf32" and problem.layout != "nt"
