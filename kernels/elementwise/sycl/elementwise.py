"""The elementwise family for SYCL, on CPUs and GPUs."""

from tilewright.kernels import opencl
from tilewright.kernels.device import Device
from tilewright.kernels.elementwise.mapping import Mapper, Split, gpu_cost_us, output_walk, vectors
from tilewright.kernels.elementwise.problem import Elementwise
from tilewright.kernels.family import Config, Params
from tilewright.kernels.plan import ceil_div
from tilewright.kernels.source import Source

_LINE_BYTES = 64


class SyclElementwise(Mapper):
    name = "elementwise_sycl"
    language = "opencl"
    source = Source.beside(__file__, "elementwise.cl")
    options = opencl.OPTIONS

    def unfit(self, problem: Elementwise, device: Device) -> str | None:
        return opencl.missing_type(problem.dtype, device)

    def params(self, problem: Elementwise, device: Device) -> Params:
        cpu = device.kind == "cpu"
        return {
            "GROUP": (1,) if cpu else (64, 128, 256, 512),
            "ITEMS": (1, 2, 4),
            "VECTOR": vectors(problem, _LINE_BYTES if cpu else device.vector_bytes),
            "GROUPS_PER_UNIT": (1, 4, 16) if cpu else (0, 4, 16),
            "CHUNKED": (1,) if cpu else (0, 1),
        }

    def safe(self, problem: Elementwise, device: Device) -> Config:
        cpu, length = int(device.kind == "cpu"), output_walk(problem).shape[-1]
        vector = max(each for each in self.params(problem, device)["VECTOR"] if each <= length)
        return {"GROUP": 1 if cpu else 64, "ITEMS": 1, "VECTOR": vector, "GROUPS_PER_UNIT": cpu, "CHUNKED": cpu}

    def cost_us(self, problem: Elementwise, config: Config, device: Device) -> float:
        if device.kind != "cpu":
            return gpu_cost_us(problem, config, device)
        split, walks = Split.of(problem, config, device), problem.walks().values()
        share = ceil_div(split.groups, device.compute_units) / split.groups  # of the work, on the busiest core
        moves = sum(config["VECTOR"] if abs(walk.strides[-1]) > 1 else 1 for walk in walks)
        piece_cycles = (
            moves + len(problem.formula.steps) + 8 * len(output_walk(problem).shape[1:]) + 2 / config["ITEMS"]
        )
        working, streaming = split.pieces * piece_cycles / opencl.CYCLES_PER_US, problem.moved_bytes / 25_000
        return float(10 + 0.1 * split.groups + share * (max(working, streaming) + 0.1 * min(working, streaming)))
