"""A problem's buffers as PyTorch tensors, for the baselines that PyTorch has."""

from collections.abc import Mapping
from typing import Any

import cupy
import torch

from tilewright.kernels.dtypes import Array, storage_of
from tilewright.kernels.problem import Problem
from tilewright.runners.backends.cuda.timer import EventTimer

_KEPT_AS_BITS = {"bf16": "bfloat16", "e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"}


def tensors_of(problem: Problem, buffers: Mapping[str, Array], timer: EventTimer) -> dict[str, Any]:
    """Return a view of each operand, by name, and make PyTorch work on the timer's stream."""
    card = torch.device("cuda", cupy.cuda.Device().id)
    torch.cuda.set_stream(torch.cuda.ExternalStream(timer.stream.ptr, card))
    torch.cuda.empty_cache()
    return {
        operand.name: torch.as_tensor(buffers[operand.name], device=card)
        .view(getattr(torch, _KEPT_AS_BITS.get(operand.dtype) or storage_of(operand.dtype)))
        .as_strided(operand.shape, operand.strides)
        for operand in problem.operands()
    }
