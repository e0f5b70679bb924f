"""The elementwise family for CUDA."""

from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import size_of
from tilewright.kernels.elementwise.base import ElementwiseFamily, access_overhead, gpu_cost_us, vector_widths
from tilewright.kernels.elementwise.problem import Elementwise
from tilewright.kernels.family import Config, Params
from tilewright.kernels.source import Source

_WIDEST_LOAD_BYTES = 16
_REGISTERS = 65536  # of one SM
_MOST_UNROLLED_STEPS = 512  # more would only lengthen compilation


class CudaElementwise(ElementwiseFamily):
    name = "elementwise_cuda"
    language = "cuda"
    source = Source.beside(__file__, "elementwise.cu")

    def unfit(self, problem: Elementwise, device: Device) -> str | None:
        return None

    def params(self, problem: Elementwise, device: Device) -> Params:
        return {
            "GROUP": (128, 256, 512, 1024),
            "ITEMS": (1, 2, 4, 8),
            "VECTOR": vector_widths(problem, _WIDEST_LOAD_BYTES),
            "GROUPS_PER_UNIT": (0, 2, 8, 32),
            "CHUNKED": (0, 1),
        }

    def legal(self, problem: Elementwise, config: Config, device: Device) -> bool:
        vector_bytes, formula = config["VECTOR"] * size_of(problem.dtype), problem.formula
        loaded_registers = len(formula.inputs) * config["ITEMS"] * max(1, vector_bytes // 4) * config["GROUP"]
        unrolled_steps = len(formula.steps) * config["ITEMS"] * config["VECTOR"]
        return (
            super().legal(problem, config, device)
            and vector_bytes <= _WIDEST_LOAD_BYTES
            and loaded_registers <= _REGISTERS // 2
            and (config["ITEMS"] == 1 or unrolled_steps <= _MOST_UNROLLED_STEPS)
        )

    def safe(self, problem: Elementwise, device: Device) -> Config:
        vector = min(
            reversed(vector_widths(problem, _WIDEST_LOAD_BYTES)), key=lambda each: access_overhead(problem, each)
        )
        return {"GROUP": 256, "ITEMS": 1, "VECTOR": vector, "GROUPS_PER_UNIT": 0, "CHUNKED": 0}

    def cost_us(self, problem: Elementwise, config: Config, device: Device) -> float:
        return gpu_cost_us(problem, config, device)
