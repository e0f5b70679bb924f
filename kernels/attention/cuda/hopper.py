"""Attention by TMA and wgmma, for sm_90."""

from tilewright.kernels.attention.cuda import base, hopper_cost
from tilewright.kernels.attention.cuda.hopper_tiling import Tiling
from tilewright.kernels.attention.problem import Attention
from tilewright.kernels.device import Device
from tilewright.kernels.family import Config, Params
from tilewright.kernels.plan import Argument, Launch, Plan, Pointer, Scalar, Scratch, TensorMap, ceil_div, round_up
from tilewright.kernels.problem import Operand
from tilewright.kernels.source import Source

_RUN_TIME = ("section_mb", "skip_masked")


class Hopper(base.TensorCoreAttention):
    name = "attention_hopper"
    source = Source.beside(__file__, "hopper.cu")

    def unfit(self, problem: Attention, device: Device) -> str | None:
        if reason := device.lacks("wgmma", "tma"):
            return reason
        if not base.rows_aligned(problem) or max(problem.head_dim, problem.v_dim) > 256:
            return "takes head sizes in multiples of 8 up to 256"
        return super().unfit(problem, device)

    def params(self, problem: Attention, device: Device) -> Params:
        widest = max(problem.head_dim, problem.v_dim)
        return {
            "consumers": (1, 2, 3),
            "keys": (64, 128, 192) if widest <= 64 else (64, 96, 128, 176) if widest <= 128 else (64, 80, 96),
            "stages": (2, 3, 4),
            "pack": sorted({1, max(heads for heads in (1, 2, 4, 8) if problem.group % heads == 0)}),
            "q_registers": (0, 1),
            "ping_pong": (1, 0),
            "overlap": (2, 1, 0),
            "lazy": (0, 1, 2),
            "exp_bits": (32, 16),
            "section_mb": (16, 4, 0) if problem.causal else (0,),
            "skip_masked": (1, 0) if problem.causal else (1,),
        }

    def legal(self, problem: Attention, config: Config, device: Device) -> bool:
        if not base.exponent_legal(problem, config, device):
            return False
        if problem.group % config["pack"] or (config["ping_pong"] and config["consumers"] == 1):
            return False
        tiling = Tiling.of(problem, config, device)
        return tiling.q_stages > 0 and tiling.spare_registers >= 0

    def defines(self, problem: Attention, config: Config, device: Device) -> Config:
        tiling = Tiling.of(problem, config, device)
        return {
            **base.problem_macros(problem),
            **{name.upper(): value for name, value in config.items() if name not in _RUN_TIME},
            "ALIGNED": 1,
            "QK_WIDTH": base.qk_width(problem),
            "V_WIDTH": tiling.v_width,
            "Q_STAGES": tiling.q_stages,
        }

    def tiles(self, problem: Attention, config: Config, device: Device) -> Params:
        positions, keys = Tiling.of(problem, config, device).positions, config["keys"]
        return {"q_len": (positions,), "kv_len": (keys, keys * config["stages"])}

    def launches(self, problem: Attention, config: Config, device: Device) -> Plan:
        tiling, padding = Tiling.of(problem, config, device), _mask_padding(problem)
        operands = {operand.name: operand for operand in problem.operands()}
        q_map = _tensor_map(operands["q"], (tiling.positions, config["pack"], 1))
        k_map, v_map = (_tensor_map(operands[name], (config["keys"], 1, 1)) for name in "kv")
        mask_map = _tensor_map(_aligned_mask(problem), (tiling.positions,)) if problem.mask else k_map
        schedule = (tiling.streams, _section(problem, config, tiling.streams), tiling.spans, config["skip_masked"])
        arguments: tuple[Argument, ...] = (q_map, k_map, v_map, mask_map, *base.problem_arguments(problem))
        arguments += (*map(Scalar, schedule), Pointer("counter"))
        blocks = min(tiling.streams * tiling.spans, device.compute_units)
        launch = Launch(self.name, (blocks,), (128 * (config["consumers"] + 1),), arguments, tiling.shared_bytes)
        return Plan((*padding.launches, launch), (*padding.scratch, Scratch("counter", 4, counter=True)))

    def cost_us(self, problem: Attention, config: Config, device: Device) -> float:
        return hopper_cost.estimate_us(problem, config, device)


def _tensor_map(operand: Operand, outer_box: tuple[int, ...]) -> TensorMap:
    strides_bytes = tuple(2 * stride for stride in operand.strides[-2::-1])
    return TensorMap(operand.name, operand.dtype, operand.shape[::-1], strides_bytes, (64, *outer_box))


def _aligned_mask(problem: Attention) -> Operand:
    name = "padded_mask" if problem.kv_len % 8 else "mask"
    return Operand(name, problem.dtype, (problem.q_len, problem.kv_len), (round_up(problem.kv_len, 8), 1))


def _mask_padding(problem: Attention) -> Plan:
    """Copies a mask whose rows TMA cannot address."""
    if not (problem.mask and problem.kv_len % 8):
        return Plan(())
    name, chunks = _aligned_mask(problem).name, problem.q_len * ceil_div(problem.kv_len, 8)
    arguments = (Pointer("mask"), Pointer(name), Scalar(problem.q_len), Scalar(problem.kv_len))
    return Plan((Launch("pad_mask", (ceil_div(chunks, 256),), (256,), arguments),), (Scratch(name, 16 * chunks),))


def _section(problem: Attention, config: Config, streams: int) -> int:
    """The streams in each of the fewest equal sections whose K and V stay within `section_mb`."""
    most = max(1, config["section_mb"] * 2**20 // base.kv_head_bytes(problem)) * (problem.group // config["pack"])
    return ceil_div(streams, ceil_div(streams, most))
