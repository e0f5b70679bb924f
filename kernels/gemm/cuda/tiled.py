"""What the mma.sync and FMA families share: one block for each tile and slice of k, and the same arguments."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import size_of
from tilewright.kernels.family import Config, Family
from tilewright.kernels.gemm.cuda import passes, rates
from tilewright.kernels.gemm.problem import Gemm
from tilewright.kernels.plan import Argument, Launch, Plan, Pointer, ceil_div

_BAND = 8
_START_US = 2.0  # to fill the pipeline, and to store
_REGISTERS = 65536  # of one SM


@dataclass(frozen=True)
class Block:
    threads: int
    registers: int  # of a thread, roughly
    shared_bytes: int
    tile_k: int
    step_clocks: float  # of an SM that has enough other work to hide every latency
    latency_clocks: float  # of a step that has the SM to itself


class TiledGemm(Family[Gemm]):
    language = "cuda"

    def readable_factors(self, problem: Gemm) -> Sequence[passes.Matrix]:
        """A and B as the kernel reads them."""
        return passes.factors(problem)

    @abstractmethod
    def block(self, problem: Gemm, config: Config) -> Block: ...

    @abstractmethod
    def compiles(self, problem: Gemm, config: Config) -> bool: ...

    def legal(self, problem: Gemm, config: Config, device: Device) -> bool:
        return (
            self.compiles(problem, config)
            and self.block(problem, config).shared_bytes <= device.shared_bytes
            and problem.batch * math.prod(_grid(problem, config)) < 2**31
            and passes.can_slice(problem, config["SLICES"])
        )

    def defines(self, problem: Gemm, config: Config, device: Device) -> Config:
        return {
            **{name: value for name, value in config.items() if name != "SLICES"},
            "DATA": problem.dtype,
            "OUT": passes.output(problem, config["SLICES"]).dtype,
            "SLICED": config["SLICES"] > 1,
            "TRANS_A": problem.trans_a,
            "TRANS_B": problem.trans_b,
        }

    def tiles(self, problem: Gemm, config: Config, device: Device) -> Mapping[str, Sequence[int]]:
        tile_k = self.block(problem, config).tile_k
        return {"m": [config["TILE_M"]], "n": [config["TILE_N"]], "k": [tile_k, tile_k * max(4, config["SLICES"])]}

    def launches(self, problem: Gemm, config: Config, device: Device) -> Plan:
        block, slices, (rows, columns) = self.block(problem, config), config["SLICES"], _grid(problem, config)
        a, b = self.readable_factors(problem)
        c, steps = passes.output(problem, slices), ceil_div(problem.k, block.tile_k)
        args: tuple[Argument, ...] = (
            Pointer(a.buffer),
            Pointer(b.buffer),
            *passes.unsigned(a.ld, b.ld, problem.k),
            Pointer(c.buffer),
            *passes.unsigned(problem.m, problem.n, c.ld),
            *passes.unsigned(rows, columns, problem.batch, min(_BAND, rows), steps, ceil_div(steps, slices)),
        )
        product = Launch("gemm", (problem.batch * rows * columns, slices), (block.threads,), args, block.shared_bytes)
        return passes.surround(problem, product, (a, b), slices, overlap=device.has("pdl"))

    def cost_us(self, problem: Gemm, config: Config, device: Device) -> float:
        block, slices = self.block(problem, config), config["SLICES"]
        blocks = problem.batch * math.prod(_grid(problem, config)) * slices
        per_unit = ceil_div(blocks, device.compute_units)
        room = min(device.shared_bytes // block.shared_bytes, _REGISTERS // (block.threads * block.registers))
        steps = ceil_div(problem.k, block.tile_k * slices) + 1
        busy, waiting = per_unit * block.step_clocks, ceil_div(per_unit, max(1, room)) * block.latency_clocks
        loaded_bytes = blocks * steps * block.tile_k * (config["TILE_M"] + config["TILE_N"]) * size_of(problem.dtype)
        limits_us = (
            steps * math.hypot(busy, waiting) / rates.CLOCKS_PER_US,
            loaded_bytes / rates.L2_BYTES_PER_US,
            rates.reading_us(problem),
        )
        passes_us = rates.summing_us(problem, slices) + rates.repacking_us(problem, self.readable_factors)
        return rates.LAUNCH_US + _START_US + max(limits_us) + 0.15 * sum(limits_us) + passes_us

    def safe_slices(self, problem: Gemm, device: Device) -> int:
        """A very long k on a few blocks would take a hundred times too long."""
        return rates.slice_counts(problem, device)[-1] if problem.k > 2**14 else 1


def _grid(problem: Gemm, config: Config) -> tuple[int, int]:
    return ceil_div(problem.m, config["TILE_M"]), ceil_div(problem.n, config["TILE_N"])
