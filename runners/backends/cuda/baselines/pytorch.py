"""The baselines for attention: cuDNN and FlashAttention-2, through PyTorch."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import cupy
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right

from tilewright.kernels.attention.problem import Attention
from tilewright.kernels.dtypes import Array
from tilewright.runners.backends.base import Baseline
from tilewright.runners.backends.cuda.timer import EventTimer, StreamCall

_TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}
_BACKENDS = {
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "flash-attention-2": SDPBackend.FLASH_ATTENTION,
    "efficient-attention": SDPBackend.EFFICIENT_ATTENTION,
}


def attention_baselines(problem: Attention, buffers: Mapping[str, Array], timer: EventTimer) -> list[Baseline]:
    """Those that accept the problem. PyTorch's third kernel, which takes f32, stands in when neither does."""
    if problem.softcap or problem.sinks or not torch.cuda.is_available():
        return []
    card = torch.device("cuda", cupy.cuda.Device().id)
    torch.cuda.set_stream(torch.cuda.ExternalStream(timer.stream.ptr, card))
    torch.cuda.empty_cache()
    tensors = {
        operand.name: torch.as_tensor(buffers[operand.name], device=card)
        .view(_TYPES[operand.dtype])
        .as_strided(operand.shape, operand.strides)
        for operand in problem.operands()
    }
    baselines: list[Baseline] = []
    for name, backend in _BACKENDS.items():
        if backend != SDPBackend.EFFICIENT_ATTENTION or not baselines:
            with suppress(RuntimeError, ValueError):  # "No available kernel"
                baselines.append(_baseline(name, backend, problem, tensors, timer))
    return baselines


def _baseline(name: str, backend: Any, problem: Attention, tensors: Mapping[str, Any], timer: EventTimer) -> Baseline:
    q, k, v = tensors["q"], tensors["k"], tensors["v"]
    options = _masking(problem, tensors, flash=backend == SDPBackend.FLASH_ATTENTION)
    last: list[Any] = []

    def enqueue() -> None:
        last.clear()  # first, so that the output's memory is reused, and nothing is allocated behind the hold
        with sdpa_kernel(backend):
            attend = torch.nn.functional.scaled_dot_product_attention
            last.append(attend(q, k, v, enable_gqa=problem.group > 1, **options))

    enqueue()
    return Baseline(name, StreamCall(timer, enqueue), lambda: cupy.asarray(last[0].double().contiguous()))


def _masking(problem: Attention, tensors: Mapping[str, Any], flash: bool) -> dict[str, Any]:
    """The cheapest way to say the problem's mask. PyTorch's `is_causal` aligns top-left, and ours bottom-right."""
    causal, q = problem.causal and problem.q_len > 1, tensors["q"]
    if not problem.mask:
        if not causal or problem.q_len == problem.kv_len:
            return {"is_causal": bool(causal)}
        if flash:
            return {"attn_mask": causal_lower_right(problem.q_len, problem.kv_len)}
    bias = tensors["mask"] if problem.mask else q.new_zeros(problem.q_len, problem.kv_len)
    if causal:
        bias = bias + torch.full_like(bias, -math.inf).triu(1 + problem.kv_len - problem.q_len)
    if problem.max_bias:
        return {
            "attn_mask": (q.new_tensor(problem.slopes(), dtype=torch.float32)[:, None, None] * bias).to(q.dtype)[None]
        }
    return {"attn_mask": bias[None, None]}
