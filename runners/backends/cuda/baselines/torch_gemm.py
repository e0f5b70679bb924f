"""The baselines for FP8 and grouped GEMMs that PyTorch has."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import cupy
import torch

from tilewright.kernels.dtypes import Array
from tilewright.kernels.gemm.problem import Gemm
from tilewright.kernels.grouped_gemm.problem import GroupedGemm
from tilewright.runners.backends.base import Baseline
from tilewright.runners.backends.cuda.baselines.tensors import tensors_of
from tilewright.runners.backends.cuda.timer import EventTimer, StreamCall

_GROUPED_CAPABILITIES = (9, 10)  # elsewhere, and for other types, PyTorch reads the offsets on the host


def scaled_mm(problem: Gemm, buffers: Mapping[str, Array], timer: EventTimer) -> list[Baseline]:
    if problem.batch > 1 or problem.scale == "none" or not torch.cuda.is_available():
        return []
    a, b, scale_a, scale_b, c = (each[0] for each in tensors_of(problem, buffers, timer).values())
    if problem.scale == "row":
        scale_a, scale_b = scale_a[:, 0].view(-1, 1), scale_b[0].view(1, -1)
    multiply = partial(torch._scaled_mm, a, b, scale_a, scale_b, out_dtype=c.dtype, use_fast_accum=False)
    return _if_it_runs("torch._scaled_mm", multiply, timer)


def grouped_mm(problem: GroupedGemm, buffers: Mapping[str, Array], timer: EventTimer) -> list[Baseline]:
    if not torch.cuda.is_available() or problem.out_dtype != "bf16":
        return []
    given = tensors_of(problem, buffers, timer)
    a, b, offsets = given["a"][0], given["b"], given["offsets"]
    if torch.cuda.get_device_capability(a.device)[0] not in _GROUPED_CAPABILITIES:
        return []
    if problem.dtype == "bf16":
        return _if_it_runs("torch._grouped_mm", partial(torch._grouped_mm, a, b, offsets), timer)
    if problem.scale != "row":
        return []
    scales = given["scale_a"][0, :, 0], given["scale_b"][:, 0]
    multiply = partial(torch._scaled_grouped_mm, a, b, *scales, offsets, out_dtype=torch.bfloat16)
    return _if_it_runs("torch._scaled_grouped_mm", multiply, timer)


def _if_it_runs(name: str, multiply: Callable[[], Any], timer: EventTimer) -> list[Baseline]:
    last: list[Any] = []

    def enqueue() -> None:
        last.clear()  # first, so that the output's memory is reused, and nothing is allocated behind the hold
        last.append(multiply())

    try:
        enqueue()
    except (RuntimeError, ValueError):  # a layout, an alignment or a type that it refuses
        return []
    return [Baseline(name, StreamCall(timer, enqueue), lambda: cupy.asarray(last[0].double().contiguous()))]
