"""One decoder layer of Llama-3-8B, with random weights, on Tilewright's kernels and on PyTorch's.

tilewright tune --workload examples/llama-3-8b.json --tokens 1,2048
python examples/llama_layer.py
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import rms_norm, scaled_dot_product_attention, silu

import tilewright

HIDDEN, INNER, HEADS, KV_HEADS, WIDTH, CONTEXT = 4096, 14336, 32, 8, 128, 2048

random = partial(torch.randn, device="cuda", dtype=torch.bfloat16)
shapes = ((HEADS + 2 * KV_HEADS) * WIDTH, HIDDEN), (HIDDEN, HIDDEN), (2 * INNER, HIDDEN), (HIDDEN, INNER)
w_qkv, w_out, w_gate_up, w_down = ((random(n, k) / k**0.5).T for n, k in shapes)  # stored as nn.Linear stores them
keys, values = random(2, 1, KV_HEADS, CONTEXT, WIDTH)


def layer(x: Tensor, gemm: Callable[..., Tensor], attention: Callable[..., Tensor]) -> Tensor:
    """Without the rotary embedding. The new tokens are the last of the context."""
    tokens = len(x)
    heads = gemm(rms_norm(x, [HIDDEN]), w_qkv).view(1, tokens, -1, WIDTH).transpose(1, 2)
    q, keys[:, :, -tokens:], values[:, :, -tokens:] = heads.split([HEADS, KV_HEADS, KV_HEADS], dim=1)
    x = x + gemm(attention(q.contiguous(), keys, values).transpose(1, 2).reshape(tokens, HIDDEN), w_out)
    gate, up = gemm(rms_norm(x, [HIDDEN]), w_gate_up).chunk(2, dim=1)
    return x + gemm(silu(gate) * up, w_down)


def torch_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return scaled_dot_product_attention(q, k, v, is_causal=q.shape[2] > 1, enable_gqa=True)


our_attention = partial(tilewright.attention, causal=True)
for tokens in (1, CONTEXT):
    x = random(tokens, HIDDEN)
    ours, theirs = layer(x, tilewright.gemm, our_attention), layer(x, torch.matmul, torch_attention)
    difference = (ours - theirs).norm() / theirs.norm()
    print(f"{tokens} tokens: the layer's output differs from PyTorch's by {difference:.1e} of its norm")
