"""Decoding for ragged batches, with the keys of all sequences shared out evenly on the device."""

from tilewright.kernels.attention.cuda import base, machine
from tilewright.kernels.attention.cuda.decode import ROWS, partial_bytes
from tilewright.kernels.attention.cuda.mma import slice_choices, slice_width, tile_bytes, tile_macros
from tilewright.kernels.attention.problem import Attention
from tilewright.kernels.device import Device
from tilewright.kernels.family import Config, Params
from tilewright.kernels.plan import Launch, Plan, Pointer, Scalar, Scratch, ceil_div
from tilewright.kernels.source import Source

_MOST_QUERIES = 64
_MOST_MERGING_WARPS = 8
_MERGING_WARPS_PER_SM = 32  # that are resident at once


class StreamK(base.TensorCoreAttention):
    name = "attention_stream_k"
    source = Source.beside(__file__, "stream_k.cu")

    def unfit(self, problem: Attention, device: Device) -> str | None:
        if not problem.ragged:
            return "is for ragged batches"
        if problem.q_len > _MOST_QUERIES:
            return f"is for q_len up to {_MOST_QUERIES}"
        if max(problem.kv_capacity * problem.kv_heads, problem.batch * problem.kv_len) > 2**32:
            return "takes at most 2^32 keys over all heads"
        return super().unfit(problem, device)

    def params(self, problem: Attention, device: Device) -> Params:
        return {
            "warps": (1, 2, 4, 8),
            "keys": (16, 32),
            "stages": (2, 3, 4),
            "v_slice": slice_choices(problem),
            "blocks_per_sm": (1, 2),
        }

    def legal(self, problem: Attention, config: Config, device: Device) -> bool:
        return _shared_bytes(problem, config) <= device.shared_bytes

    def defines(self, problem: Attention, config: Config, device: Device) -> Config:
        return {**tile_macros(problem, config), "STAGES": config["stages"]}

    def tiles(self, problem: Attention, config: Config, device: Device) -> Params:
        keys = config["keys"]
        return {"q_len": (max(1, ROWS // problem.group),), "kv_len": (keys, keys * config["stages"]), "batch": (32,)}

    def launches(self, problem: Attention, config: Config, device: Device) -> Plan:
        tiles, teams, warps = _tiles(problem, config), _teams(problem, config, device), config["warps"]
        arguments = (*base.problem_arguments(problem), Scalar(tiles), Scalar(teams))
        arguments += (Pointer("partials"), Pointer("teams_of"))
        blocks = ceil_div(tiles * teams, warps)
        launches = [Launch(self.name, (blocks,), (32 * warps,), arguments, _shared_bytes(problem, config))]
        rows, partials = tiles * min(ROWS, problem.q_len * problem.group), 1
        if teams > 1:
            partials, blocks = rows * (teams + problem.batch), rows * problem.batch
            merging = max(1, min(_MOST_MERGING_WARPS, _MERGING_WARPS_PER_SM * device.compute_units // blocks))
            launches.append(Launch("merge_teams", (blocks,), (32 * merging,), arguments, overlaps=device.has("pdl")))
        scratch = Scratch("partials", partials * partial_bytes(problem, config)), Scratch("teams_of", 8 * problem.batch)
        return Plan(tuple(launches), scratch)

    def cost_us(self, problem: Attention, config: Config, device: Device) -> float:
        tiles, teams, keys = _tiles(problem, config), _teams(problem, config, device), config["keys"]
        step_bytes = 2 * keys * (base.qk_width(problem) + slice_width(problem, config))
        steps = problem.batch * (1.5 + base.mean_key_tiles(problem, problem.q_len, keys)) / teams + 1
        blocks_per_sm = ceil_div(ceil_div(tiles * teams, config["warps"]), device.compute_units)
        registers = (slice_width(problem, config) + base.qk_width(problem) // 2) // 2 + 80
        resident = machine.resident_blocks(device, 32 * config["warps"], _shared_bytes(problem, config), registers)
        work_us = 0.1 + step_bytes / (22_300 if base.rows_aligned(problem) else 4_000)
        by_warp_us = ceil_div(blocks_per_sm, resident) * steps * max(work_us, (work_us + 0.9) / config["stages"])
        by_sm_us = blocks_per_sm * config["warps"] * steps * step_bytes / 39_000
        in_flight_bytes = min(resident, blocks_per_sm) * config["warps"] * config["stages"] * step_bytes
        memory_us = machine.memory_us(problem.moved_bytes, device) * (0.985 + in_flight_bytes / 1e7)
        return machine.LAUNCH_US + machine.overlapped(5.5, by_warp_us, by_sm_us, memory_us) + 2 + teams / 200


def _tiles(problem: Attention, config: Config) -> int:
    """The output tiles of one sequence, which is the warps in a team."""
    row_tiles = ceil_div(problem.q_len * problem.group, ROWS)
    return problem.kv_heads * row_tiles * ceil_div(problem.v_dim, slice_width(problem, config))


def _teams(problem: Attention, config: Config, device: Device) -> int:
    warps: int = config["blocks_per_sm"] * config["warps"] * device.compute_units
    return max(1, warps // _tiles(problem, config))


def _shared_bytes(problem: Attention, config: Config) -> int:
    keys = config["warps"] * config["stages"] * config["keys"]
    return tile_bytes(keys, base.qk_width(problem)) + tile_bytes(keys, slice_width(problem, config))
