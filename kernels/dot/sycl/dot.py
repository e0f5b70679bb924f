"""The dot family for SYCL, on CPUs and GPUs."""

from tilewright.kernels import opencl
from tilewright.kernels.device import Device
from tilewright.kernels.dot.problem import Dot
from tilewright.kernels.dot.reduction import Combine, Reduction, Split, contiguous, gpu_cost_us
from tilewright.kernels.dtypes import size_of
from tilewright.kernels.family import Config, Params
from tilewright.kernels.plan import ceil_div
from tilewright.kernels.source import Source

# OpenCL does not promise that one group makes progress while another waits, so there is no collector.
_COMBINES = (Combine.SECOND_LAUNCH, Combine.LAST_GROUP, Combine.ATOMICS, Combine.HOST)
_CPU_COMBINE_US = dict(zip(_COMBINES, (15, 5, 15, 60), strict=True))
_LINE_BYTES = 64


class SyclDot(Reduction):
    """The dot kernel in OpenCL C.

    For CPUs it adds STREAMS, which reads a chunk as ITEMS runs side by side, and a PREFETCH distance in bytes.
    """

    name = "dot_sycl"
    language = "opencl"
    source = Source.beside(__file__, "dot.cl")
    options = opencl.OPTIONS

    def unfit(self, problem: Dot, device: Device) -> str | None:
        return opencl.missing_type(problem.dtype, device)

    def params(self, problem: Dot, device: Device) -> Params:
        cpu = device.kind == "cpu"
        widest = min(16, (_LINE_BYTES if cpu else device.vector_bytes) // size_of(problem.dtype))
        return {
            "GROUP": (1, 64) if cpu else (64, 128, 256, 512),
            "ITEMS": (1, 2, 4, 8),
            "VECTOR": sorted({1, widest // 2, widest}) if contiguous(problem) else (1,),
            "ACCUMULATORS": (1, 2, 4),
            "GROUPS_PER_UNIT": (0, 1, 4) if cpu else (0, 1, 4, 16),
            "CHUNKED": (0, 1),
            "SHUFFLE": (0, *sorted(device.sub_group_sizes)[-2:]),
            "COMBINE": tuple(map(int, _COMBINES)),
            "KAHAN": (0, 1),
            "STREAMS": (0, 1) if cpu else (0,),
            "PREFETCH": (0, 512) if cpu and contiguous(problem) else (0,),
        }

    def can_run(self, problem: Dot, config: Config, device: Device) -> bool:
        if config["STREAMS"] and not config["CHUNKED"]:
            return False
        if config["PREFETCH"] and (device.kind != "cpu" or config["GROUP"] > 1):
            return False
        # A CPU's compiler turns a group into vectors itself, and takes seconds over vectors of vectors.
        if device.kind == "cpu" and config["GROUP"] > 1 and config["VECTOR"] * config["ITEMS"] > 2:
            return False
        return bool(config["ACCUMULATORS"] <= config["ITEMS"] and config["COMBINE"] in _COMBINES)

    def safe(self, problem: Dot, device: Device) -> Config:
        cpu = device.kind == "cpu"
        return {
            "GROUP": 1 if cpu else 64,
            "ITEMS": 4,
            "VECTOR": self.params(problem, device)["VECTOR"][-1],
            "ACCUMULATORS": 4,
            "GROUPS_PER_UNIT": 1 if cpu else 4,
            "CHUNKED": int(cpu),
            "SHUFFLE": 0,
            "COMBINE": int(Combine.LAST_GROUP),
            "KAHAN": 0,
            "STREAMS": int(cpu),
            "PREFETCH": self.params(problem, device)["PREFETCH"][-1],
        }

    def cost_us(self, problem: Dot, config: Config, device: Device) -> float:
        if device.kind != "cpu":
            return gpu_cost_us(problem, config, device)
        split = Split.of(problem, config, device)
        share = ceil_div(split.groups, device.compute_units) / split.groups  # of the work, on the busiest core
        latency_cycles = 4 * (1 + 3 * config["KAHAN"]) / config["ACCUMULATORS"]
        adding = problem.n / config["VECTOR"] * max(1, latency_cycles) / opencl.CYCLES_PER_US
        # Cores that take tiles in turn, and work-items that take vectors in turn, defeat the prefetcher.
        scattering = (1 if config["CHUNKED"] else split.groups**0.5) * (1 if config["GROUP"] == 1 else 4)
        streaming = problem.moved_bytes / 20_000 * scattering
        streaming *= 1 - 0.02 * config["STREAMS"] * min(4, config["ITEMS"]) * (1 if config["PREFETCH"] else 0.5)
        launching = 10 + (_CPU_COMBINE_US[split.combine] if split.combine is not None else 0)
        return float(launching + 0.1 * split.groups + share * (max(adding, streaming) + 0.1 * min(adding, streaming)))
