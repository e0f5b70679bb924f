"""The family for a few tokens through a linear layer, where memory and the launch are all that counts."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import Array
from tilewright.kernels.family import Config, Family, Params
from tilewright.kernels.gemm.cuda import cost_constants, extra_launches
from tilewright.kernels.gemm.cuda.vectorised_cost import LONGEST_US, SCALARS, Column, slowest, stacked
from tilewright.kernels.grouped_gemm.problem import AnyGemm
from tilewright.kernels.plan import Argument, Launch, Plan, Pointer, ceil_div, round_up
from tilewright.kernels.source import Source

_MOST_ROWS = 64
_MOST_BATCHES = 65535
_MOST_ROW_LOADS = 8  # that fit a thread's 64 registers, with a TILE_M of 1
_STATIC_SHARED_BYTES = 48 * 1024
_REGISTERS = 65536  # of one SM
_PREFETCHED_BYTES = 9 * 2**20  # what the memory delivers between two launches; more is partly dropped again
_REREAD = 0.85  # of B, for each further tile of A: L2 is told to drop it first


class SkinnyGemm(Family[AnyGemm]):
    name = "gemm_skinny"
    language = "cuda"
    source = Source.beside(__file__, "skinny.cu")
    optional_params = ("PREFETCH",)

    def unfit(self, problem: AnyGemm, device: Device) -> str | None:
        if reason := device.lacks("mma"):
            return reason
        if problem.dtype not in ("f16", "bf16") or problem.layout != "nt":
            return "takes only f16 and bf16 in layout nt"
        if problem.m > _MOST_ROWS or problem.batch > _MOST_BATCHES:
            return f"takes m up to {_MOST_ROWS} and batch up to {_MOST_BATCHES}"
        return "needs k, lda and ldb in multiples of 8" if (problem.k | problem.lda | problem.ldb) % 8 else None

    def params(self, problem: AnyGemm, device: Device) -> Params:
        prefetches = (0, 1) if device.has("pdl") else (0,)
        if problem.m == 1:
            return {
                "TILE_M": (1, 8),
                "TILE_N": (2, 4, 8, 16),
                "WARPS": (4, 8, 16),
                "DEPTH": (1, 2, 4),
                "PREFETCH": prefetches,
            }
        return {
            "TILE_M": (8,) if problem.m <= 8 else (16,),
            "TILE_N": (8, 16, 24, 32, 48),
            "WARPS": (4, 8, 16),
            "DEPTH": (2, 4, 8),
            "PREFETCH": prefetches,
        }

    def legal(self, problem: AnyGemm, config: Config, device: Device) -> bool:
        if config["TILE_N"] % (_column_unit(config) * (1 + problem.gated)):
            return False
        if config["TILE_M"] == 1:
            return bool(0 < config["TILE_N"] * config["DEPTH"] <= _MOST_ROW_LOADS and 0 < config["WARPS"] <= 32)
        return bool(
            _registers(config) <= min(255, _REGISTERS // (32 * config["WARPS"]))
            and 64 * config["WARPS"] * config["TILE_N"] <= _STATIC_SHARED_BYTES
        )

    def safe(self, problem: AnyGemm, device: Device) -> Config:
        return {"TILE_M": 8 if problem.m <= 8 else 16, "TILE_N": 16, "WARPS": 8, "DEPTH": 4, "PREFETCH": 0}

    def defines(self, problem: AnyGemm, config: Config, device: Device) -> Config:
        output = extra_launches.Output(problem, pairs_halves=True)
        prefetch = bool(config.get("PREFETCH")) and device.has("pdl")
        return {**config, "PREFETCH": prefetch, "ELEMENT": problem.dtype, **output.defines}

    def tiles(self, problem: AnyGemm, config: Config, device: Device) -> Mapping[str, Sequence[int]]:
        turn = _warp_k(config)
        return {"m": [config["TILE_M"]], "n": [config["TILE_N"]], "k": [8, turn, turn * config["WARPS"]]}

    def launches(self, problem: AnyGemm, config: Config, device: Device) -> Plan:
        args: tuple[Argument, ...] = (
            Pointer("a"),
            Pointer("b"),
            *extra_launches.unsigned(problem.lda, problem.ldb, problem.k, _prefetching_blocks(problem, config, device)),
            *extra_launches.unsigned(problem.m, problem.out_n, problem.ldc),
            Pointer("c"),
            *extra_launches.epilogue_args(problem),
        )
        groups = (ceil_div(problem.n, config["TILE_N"]), ceil_div(problem.m, config["TILE_M"]), problem.batch)
        return Plan((Launch("gemm", groups, (32 * config["WARPS"],), args, early=device.has("pdl")),))

    def cost_us(self, problem: AnyGemm, config: Config, device: Device) -> float:
        return float(_estimate_us(_Sizes(problem, device), _Terms(config, device), device, SCALARS))

    def estimator(self, configs: Sequence[Config], device: Device) -> Callable[[Sequence[AnyGemm]], Array]:
        import numpy as np  # here, so that problems are parsed without loading it

        terms = stacked([_Terms(config, device) for config in configs])
        unpaired = terms.tile_n % (2 * terms.column_unit)

        def estimates_us(problems: Sequence[AnyGemm]) -> Array:
            sizes = stacked([_Sizes(problem, device) for problem in problems], column=True)
            with np.errstate(over="ignore", invalid="ignore"):
                times_us = np.fmin(_estimate_us(sizes, terms, device, np), LONGEST_US)
            return np.atleast_2d(np.where(sizes.gated * unpaired, np.inf, times_us))

        return estimates_us


class _Sizes:
    """The part of an estimate that depends on no config."""

    def __init__(self, problem: AnyGemm, device: Device) -> None:
        self.m, self.n, self.k, self.batch, self.gated = problem.m, problem.n, problem.k, problem.batch, problem.gated
        self.reading_us = cost_constants.of(device).reading_us(problem)


class _Terms:
    """The part of a config's estimate that depends on no size."""

    def __init__(self, config: Config, device: Device) -> None:
        self.tile_m, self.tile_n, warps = config["TILE_M"], config["TILE_N"], config["WARPS"]
        registers = round_up(_registers(config) + min(self.tile_n // 2, 8), 8)  # about what the compiler takes
        self.at_once = max(1, _REGISTERS // (32 * warps * registers)) * device.compute_units
        self.turn_k, self.column_unit = _warp_k(config) * warps, _column_unit(config)
        # Measured: eight warps, four loads deep, is the best or near it where the waves are full.
        self.detour = 1 + 0.02 * ((warps != 8) + (config["DEPTH"] != 4))
        # Measured on a single cold call. Between launches that follow each other it saves over a microsecond.
        self.prefetch_us = bool(config.get("PREFETCH")) * (-0.1 if self.tile_m == 1 else 0.3)
        if self.tile_m == 1:  # its launch bounds ask for 32 warps on an SM
            self.at_once, self.detour = 32 // warps * device.compute_units, cost_constants.of(device).skinny.row_share


def _estimate_us(sizes: _Sizes, terms: _Terms, device: Device, xp: Any) -> Column:
    """A block takes its turns one after another, so a last wave of few blocks cannot keep the memory busy."""
    own, tile_rows = cost_constants.of(device), xp.ceil(sizes.m / terms.tile_m)
    blocks = sizes.batch * xp.ceil(sizes.n / terms.tile_n) * tile_rows
    turns_us = own.skinny.turn_us * xp.ceil(sizes.k / terms.turn_k)
    memory_us = sizes.reading_us * (1 + _REREAD * (tile_rows - 1)) / blocks  # for each block
    loading_us = 2 * sizes.k / own.unit_bytes_per_us * (terms.tile_n + xp.minimum(sizes.m, terms.tile_m))

    def wave_us(count: Column) -> Column:
        return slowest(turns_us, count * memory_us, xp.ceil(count / device.compute_units) * loading_us)

    full = xp.ceil(blocks / terms.at_once) - 1
    waves_us = full * wave_us(terms.at_once) + wave_us(blocks - full * terms.at_once)
    return own.launch_us + waves_us * terms.detour + own.skinny.column_us * terms.tile_n + terms.prefetch_us


def _prefetching_blocks(problem: AnyGemm, config: Config, device: Device) -> int:
    """Return how many blocks prefetch their first turn: those of the first wave, unless that would be too much."""
    terms = _Terms(config, device)
    return min(terms.at_once, _PREFETCHED_BYTES // (2 * terms.tile_n * min(problem.k, terms.turn_k)))


def _column_unit(config: Config) -> int:
    return 1 if config["TILE_M"] == 1 else 8


def _warp_k(config: Config) -> int:
    """The k that one warp loads in a turn."""
    return int(config["DEPTH"] * (256 if config["TILE_M"] == 1 else 32))


def _registers(config: Config) -> int:
    return int(config["DEPTH"] * (config["TILE_M"] + config["TILE_N"]) // 2 + config["TILE_N"] // 2 + 24)
