"""The mma.sync family: every type that tensor cores take, from sm_80 on."""

from collections.abc import Sequence

from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import size_of
from tilewright.kernels.family import Config, Params
from tilewright.kernels.gemm.cuda import passes, rates
from tilewright.kernels.gemm.cuda.tiled import Block, TiledGemm
from tilewright.kernels.gemm.problem import Gemm
from tilewright.kernels.source import Source

_LINE_BYTES = 128
_PRODUCTS_PER_CLOCK = {"f16": 1300, "bf16": 1300, "tf32": 650, "f64": 128}  # of one SM


class MmaGemm(TiledGemm):
    name = "gemm_mma"
    source = Source.beside(__file__, "mma.cu")

    def readable_factors(self, problem: Gemm) -> Sequence[passes.Matrix]:
        return [each.readable_as(problem.dtype) for each in passes.factors(problem)]

    def unfit(self, problem: Gemm, device: Device) -> str | None:
        if problem.compute == "f32":
            return "tensor cores take f32 only with compute=tf32 or compute=f16"
        return device.lacks("mma", "cp_async")

    def params(self, problem: Gemm, device: Device) -> Params:
        return {
            "TILE_M": [side for side in (16, 32, 64, 128, 256) if side <= max(64, 2 * problem.m)],
            "TILE_N": [side for side in (16, 32, 64, 128, 256) if side <= max(64, 2 * problem.n)],
            "WARPS_M": (1, 2, 4),
            "WARPS_N": (1, 2, 4),
            "STAGES": (2, 3, 4),
            "SLICES": rates.slice_counts(problem, device),
        }

    def compiles(self, problem: Gemm, config: Config) -> bool:
        strip = _LINE_BYTES // size_of(problem.dtype)
        warp_m, warp_n = _warp_tile(config)
        return bool(
            config["WARPS_M"] * config["WARPS_N"] in (2, 4, 8)
            and 16 <= min(warp_m, warp_n) <= max(warp_m, warp_n) <= 64
            and _sum_registers(problem, config) <= 128
            and not (problem.trans_a and config["TILE_M"] % strip)
            and not (not problem.trans_b and config["TILE_N"] % strip)
        )

    def block(self, problem: Gemm, config: Config) -> Block:
        warps, tile_k = config["WARPS_M"] * config["WARPS_N"], _LINE_BYTES // size_of(problem.dtype)
        lines = config["TILE_M"] + config["TILE_N"]
        tensor_clocks = config["TILE_M"] * config["TILE_N"] * tile_k / _PRODUCTS_PER_CLOCK[problem.compute]
        shared_clocks = warps * sum(_warp_tile(config)) + lines
        return Block(
            threads=32 * warps,
            registers=min(255, 64 + 3 * _sum_registers(problem, config) // 2),
            shared_bytes=config["STAGES"] * lines * _LINE_BYTES,
            tile_k=tile_k,
            step_clocks=max(tensor_clocks, shared_clocks) + 0.2 * shared_clocks,
            latency_clocks=1000 / (config["STAGES"] - 1) + tensor_clocks * max(0.3, 2.8 / warps),
        )

    def defines(self, problem: Gemm, config: Config, device: Device) -> Config:
        as_f16 = problem.dtype == "f32" and problem.compute == "f16"
        return {**super().defines(problem, config, device), "ELEMENT": problem.dtype, "AS_F16": as_f16}

    def safe(self, problem: Gemm, device: Device) -> Config:
        slices = self.safe_slices(problem, device)
        return {"TILE_M": 64, "TILE_N": 64, "WARPS_M": 2, "WARPS_N": 2, "STAGES": 3, "SLICES": slices}


def _warp_tile(config: Config) -> tuple[int, int]:
    return config["TILE_M"] // config["WARPS_M"], config["TILE_N"] // config["WARPS_N"]


def _sum_registers(problem: Gemm, config: Config) -> int:
    warp_m, warp_n = _warp_tile(config)
    return warp_m * warp_n // (16 if problem.dtype == "f64" else 32)
