"""The family for a few tokens through a linear layer, where memory and the launch are all that counts."""

from collections.abc import Mapping, Sequence

from tilewright.kernels.device import Device
from tilewright.kernels.family import Config, Family, Params
from tilewright.kernels.gemm.cuda import passes, rates
from tilewright.kernels.grouped_gemm.problem import AnyGemm
from tilewright.kernels.plan import Argument, Launch, Plan, Pointer, ceil_div
from tilewright.kernels.source import Source

_MOST_ROWS = 64
_MOST_BATCHES = 65535
_STATIC_SHARED_BYTES = 48 * 1024
_REGISTERS = 65536  # of one SM
_REREAD = 0.85  # of B, for each further tile of A: L2 is told to drop it first


class SkinnyGemm(Family[AnyGemm]):
    name = "gemm_skinny"
    language = "cuda"
    source = Source.beside(__file__, "skinny.cu")

    def unfit(self, problem: AnyGemm, device: Device) -> str | None:
        if reason := device.lacks("mma"):
            return reason
        if problem.dtype not in ("f16", "bf16") or problem.layout != "nt":
            return "takes only f16 and bf16 in layout nt"
        if problem.m > _MOST_ROWS or problem.batch > _MOST_BATCHES:
            return f"takes m up to {_MOST_ROWS} and batch up to {_MOST_BATCHES}"
        return "needs k, lda and ldb in multiples of 8" if (problem.k | problem.lda | problem.ldb) % 8 else None

    def params(self, problem: AnyGemm, device: Device) -> Params:
        return {
            "TILE_M": (8,) if problem.m <= 8 else (16,),
            "TILE_N": (8, 16, 24, 32, 48),
            "WARPS": (4, 8, 16),
            "DEPTH": (2, 4, 8),
        }

    def legal(self, problem: AnyGemm, config: Config, device: Device) -> bool:
        return bool(
            config["TILE_N"] % (16 if problem.gated else 8) == 0
            and _registers(config) <= min(255, _REGISTERS // (32 * config["WARPS"]))
            and 64 * config["WARPS"] * config["TILE_N"] <= _STATIC_SHARED_BYTES
        )

    def safe(self, problem: AnyGemm, device: Device) -> Config:
        return {"TILE_M": 8 if problem.m <= 8 else 16, "TILE_N": 16, "WARPS": 8, "DEPTH": 4}

    def defines(self, problem: AnyGemm, config: Config, device: Device) -> Config:
        return {**config, "ELEMENT": problem.dtype, **passes.Output(problem, pairs_halves=True).defines}

    def tiles(self, problem: AnyGemm, config: Config, device: Device) -> Mapping[str, Sequence[int]]:
        turn = 32 * config["DEPTH"]
        return {"m": [config["TILE_M"]], "n": [config["TILE_N"]], "k": [8, turn, turn * config["WARPS"]]}

    def launches(self, problem: AnyGemm, config: Config, device: Device) -> Plan:
        args: tuple[Argument, ...] = (
            Pointer("a"),
            Pointer("b"),
            *passes.unsigned(problem.lda, problem.ldb, problem.k),
            Pointer("c"),
            *passes.unsigned(problem.m, problem.out_n, problem.ldc),
            *passes.epilogue_args(problem),
        )
        groups = (ceil_div(problem.n, config["TILE_N"]), ceil_div(problem.m, config["TILE_M"]), problem.batch)
        return Plan((Launch("gemm", groups, (32 * config["WARPS"],), args, early=device.has("pdl")),))

    def cost_us(self, problem: AnyGemm, config: Config, device: Device) -> float:
        blocks = problem.batch * ceil_div(problem.n, config["TILE_N"]) * ceil_div(problem.m, config["TILE_M"])
        room = max(1, _REGISTERS // (32 * config["WARPS"] * _registers(config)))
        turns = ceil_div(blocks, room * device.compute_units) * ceil_div(
            problem.k, 32 * config["DEPTH"] * config["WARPS"]
        )
        loaded_bytes = blocks * 2 * problem.k * (config["TILE_N"] + min(problem.m, config["TILE_M"]))
        readings = 1 + _REREAD * (ceil_div(problem.m, config["TILE_M"]) - 1)
        own = rates.of(device)
        limits_us = (0.7 * turns, loaded_bytes / own.l2_bytes_per_us, readings * own.reading_us(problem))
        # Measured: eight warps, four loads deep, is the best or near it at every size, and small tiles end evenly.
        detour = 1 + 0.02 * ((config["WARPS"] != 8) + (config["DEPTH"] != 4)) + 0.001 * config["TILE_N"]
        return float(own.launch_us + max(limits_us) * detour)


def _registers(config: Config) -> int:
    return int(config["DEPTH"] * (config["TILE_M"] + config["TILE_N"]) // 2 + config["TILE_N"] // 2 + 24)
