"""cuDNN and FlashAttention-2 as PyTorch offers them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from tilewright.kernels.attention.problem import Attention
from tilewright.runners.backends.cuda.baselines.attention_tensors import Batch, Routine, Tensor

_MOST_MASK_ELEMENTS = 2**30


def makers(problem: Attention) -> dict[str, Callable[[Batch], Routine]]:
    """The baselines to try, by name. A name says so if the baseline runs on a copy in another form."""
    padded = " on a padded copy" if problem.packed or problem.page_size else ""
    packed = " on a packed copy" if problem.ragged and not problem.packed else ""
    flash = {} if problem.mask else {f"flash-attention-2{packed}": _flash}
    return {f"cudnn{padded}": partial(_sdpa, SDPBackend.CUDNN_ATTENTION), **flash}


def efficient(batch: Batch) -> Routine:
    return _sdpa(SDPBackend.EFFICIENT_ATTENTION, batch)


def _sdpa(backend: Any, batch: Batch) -> Routine:
    (q, k, v), problem = batch.padded, batch.problem
    options = {"scale": problem.scale, "enable_gqa": problem.group > 1, **_masking(batch)}

    def run() -> Tensor:
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, **options)

    return Routine(run, padded=True)


def _flash(batch: Batch) -> Routine:
    """The operator behind both `scaled_dot_product_attention` and `varlen_attn`. It aligns bottom-right, as we do."""
    problem = batch.problem
    if problem.head_dim != problem.v_dim:
        raise ValueError("it takes one width for K and V")
    qkv = batch.packed if problem.ragged else tuple(each.transpose(1, 2) for each in batch.padded)
    if padding := -problem.head_dim % 8:
        qkv = tuple(torch.nn.functional.pad(each, (0, padding)) for each in qkv)
    starts = batch.starts() if problem.ragged else (None, None)
    arguments = (*qkv, *starts, problem.q_len, problem.kv_len, 0.0, batch.causal, False)
    window = {"window_size_left": problem.window - 1, "window_size_right": 0} if problem.window else {}

    def run() -> Tensor:
        out = torch.ops.aten._flash_attention_forward(*arguments, scale=problem.scale, **window)[0]
        out = out[..., : problem.v_dim]
        return out if problem.ragged else out.transpose(1, 2)

    return Routine(run)


def _masking(batch: Batch) -> dict[str, Any]:
    """The cheapest way to say which keys count. PyTorch's `is_causal` aligns top-left, and ours bottom-right."""
    problem, q = batch.problem, batch.tensors["q"]
    if not (problem.mask or problem.window):
        if batch.causal and batch.square:  # which hides the padding too
            return {"is_causal": True}
        if not (batch.causal or problem.ragged):
            return {}
    bias = q.new_zeros(1, 1, 1, problem.kv_len)
    if problem.mask:
        mask = batch.tensors["mask"][tuple(slice(None) if axis in problem.mask_dims else None for axis in "bhqk")]
        bias = torch.where(mask != 0, bias, -math.inf) if problem.mask_type == "bool" else mask
    if problem.mask and problem.max_bias:
        bias = (q.new_tensor(problem.slopes(), dtype=torch.float32)[:, None, None] * bias).to(q.dtype)
    if problem.ragged or problem.causal:
        bias = torch.where(_visible(batch), bias, -math.inf)
    return {"attn_mask": bias}


def _visible(batch: Batch) -> Tensor:
    """The keys within each sequence's length, causal mask and window, as [batch or 1, 1, q_len or 1, kv_len]."""
    problem = batch.problem
    q_lens, kv_lens = (batch.integers(each)[:, None, None, None] for each in (batch.q_lens, batch.kv_lens))
    keys = torch.arange(problem.kv_len, device=batch.card)
    if not problem.causal:
        return keys < kv_lens
    if len(q_lens) * problem.q_len * problem.kv_len > _MOST_MASK_ELEMENTS:
        raise ValueError("the mask would be too large")
    own = torch.arange(problem.q_len, device=batch.card)[:, None] + kv_lens - q_lens
    return (keys <= own) & (keys > own - (problem.window or problem.q_len + problem.kv_len))
