"""The elementwise family for SYCL, on CPUs and GPUs."""

from tilewright.kernels import opencl
from tilewright.kernels.device import Device
from tilewright.kernels.elementwise.base import ElementwiseFamily, Grid, collapsed_output, gpu_cost_us, vector_widths
from tilewright.kernels.elementwise.problem import Elementwise
from tilewright.kernels.family import Config, Params
from tilewright.kernels.plan import ceil_div
from tilewright.kernels.source import Source

_LINE_BYTES = 64


class SyclElementwise(ElementwiseFamily):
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
            "VECTOR": vector_widths(problem, _LINE_BYTES if cpu else device.vector_bytes),
            "GROUPS_PER_UNIT": (1, 4, 16) if cpu else (0, 4, 16),
            "CHUNKED": (1,) if cpu else (0, 1),
        }

    def safe(self, problem: Elementwise, device: Device) -> Config:
        cpu, length = int(device.kind == "cpu"), collapsed_output(problem).shape[-1]
        vector = max(each for each in self.params(problem, device)["VECTOR"] if each <= length)
        return {"GROUP": 1 if cpu else 64, "ITEMS": 1, "VECTOR": vector, "GROUPS_PER_UNIT": cpu, "CHUNKED": cpu}

    def cost_us(self, problem: Elementwise, config: Config, device: Device) -> float:
        if device.kind != "cpu":
            return gpu_cost_us(problem, config, device)
        grid, views = Grid.of(problem, config, device), problem.collapsed_views().values()
        share = ceil_div(grid.groups, device.compute_units) / grid.groups  # of the work, on the busiest core
        moves = sum(config["VECTOR"] if abs(view.strides[-1]) > 1 else 1 for view in views)
        piece_cycles = (
            moves + len(problem.formula.steps) + 8 * len(collapsed_output(problem).shape[1:]) + 2 / config["ITEMS"]
        )
        working, streaming = grid.pieces * piece_cycles / opencl.CYCLES_PER_US, problem.moved_bytes / 25_000
        return float(10 + 0.1 * grid.groups + share * (max(working, streaming) + 0.1 * min(working, streaming)))
