"""The dot family for CUDA."""

from tilewright.kernels.device import Device
from tilewright.kernels.dot.problem import Dot
from tilewright.kernels.dot.reduction import Combine, Reduction, contiguous, gpu_cost_us
from tilewright.kernels.dtypes import size_of
from tilewright.kernels.family import Config, Params
from tilewright.kernels.source import Source

_WIDEST_LOAD_BYTES = 16
_REGISTERS = 65536  # of one SM


class CudaDot(Reduction):
    name = "dot_cuda"
    language = "cuda"
    source = Source.beside(__file__, "dot.cu")
    clears_output = True  # a memset would be a second node in a graph

    def unfit(self, problem: Dot, device: Device) -> str | None:
        return None

    def params(self, problem: Dot, device: Device) -> Params:
        widest = _WIDEST_LOAD_BYTES // size_of(problem.dtype)
        return {
            "GROUP": (128, 256, 512, 1024),
            "ITEMS": (1, 2, 4, 8),
            "VECTOR": sorted({1, widest // 2, widest}) if contiguous(problem) else (1,),
            "ACCUMULATORS": (1, 4),
            "GROUPS_PER_UNIT": (0, 1, 2, 4, 8, 64),
            "CHUNKED": (0, 1),
            "SHUFFLE": (0, *device.sub_group_sizes),
            "COMBINE": tuple(map(int, Combine)),
            "KAHAN": (0, 1),
        }

    def can_run(self, problem: Dot, config: Config, device: Device) -> bool:
        vector_bytes = config["VECTOR"] * size_of(problem.dtype)
        loaded_registers = 2 * config["ITEMS"] * max(1, vector_bytes // 4) * config["GROUP"]
        return bool(
            vector_bytes <= _WIDEST_LOAD_BYTES
            and loaded_registers <= _REGISTERS // 2
            and config["ACCUMULATORS"] <= config["ITEMS"] * config["VECTOR"]
        )

    def safe(self, problem: Dot, device: Device) -> Config:
        return {
            "GROUP": 256,
            "ITEMS": 4,
            "VECTOR": self.params(problem, device)["VECTOR"][-1],
            "ACCUMULATORS": 1,
            "GROUPS_PER_UNIT": 4,
            "CHUNKED": 0,
            "SHUFFLE": device.sub_group_sizes[0],
            "COMBINE": int(Combine.LAST_GROUP),
            "KAHAN": 0,
        }

    def cost_us(self, problem: Dot, config: Config, device: Device) -> float:
        return gpu_cost_us(problem, config, device)
