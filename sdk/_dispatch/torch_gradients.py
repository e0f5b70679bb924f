"""The gradients of the direct calls. A GEMM's are two more GEMMs; attention's are PyTorch's, from a second forward."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from tilewright._dispatch.operation import Operation

Tensors = Mapping[str, torch.Tensor]


def _swiglu(x: torch.Tensor) -> torch.Tensor:
    gate, up = x.chunk(2, -1)
    return functional.silu(gate) * up


_ACTIVATIONS: Mapping[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
    "swiglu": _swiglu,
}


def through(
    function: Callable[..., Any], arrays: Tensors, wanted: Sequence[str], grads: Sequence[torch.Tensor]
) -> dict[str, torch.Tensor]:
    """Differentiate a PyTorch function that takes the arrays by name, by running it again."""
    twice = torch.is_grad_enabled()  # a gradient of this gradient is wanted
    with torch.enable_grad():
        inputs = {name: arrays[name].view_as(arrays[name]) if twice else arrays[name].detach() for name in wanted}
        outputs = function(**{**arrays, **{name: each.requires_grad_() for name, each in inputs.items()}})
        found = torch.autograd.grad(outputs, list(inputs.values()), grads, create_graph=twice, allow_unused=True)
    return dict(zip(inputs, found, strict=True))


def _gemm(problem: Any, arrays: Tensors, wanted: Sequence[str], grads: Sequence[torch.Tensor]) -> Tensors:
    a, b, (grad,) = arrays["a"], arrays["b"], grads
    if a.element_size() == 1:
        raise NotImplementedError("Tilewright has no gradient for a GEMM in FP8: detach its inputs to do without")

    def product(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return Operation.by_name["gemm"].run(("a", "b"), (x, y), (problem.compute,))

    found = {"residual": grad}
    if activation := _ACTIVATIONS.get(getattr(problem, "activation", "none")):
        before = (product(a, b) + arrays.get("bias", 0)).to(grad.dtype)
        grad = through(lambda x: activation(x), {"x": before}, ["x"], [grad])["x"]
    if "bias" in wanted:
        found["bias"] = grad.sum_to_size(arrays["bias"].shape)
    grad = grad.to(a.dtype)
    if "a" in wanted:
        found["a"] = product(grad, b.mT)
    if "b" in wanted:
        if b.dim() == 2:
            a, grad = a.reshape(-1, a.shape[-1]), grad.reshape(-1, grad.shape[-1])
        if not a.numel():
            found["b"] = torch.zeros_like(b)
        else:  # in the layout of b, which for a linear layer's weight is transposed
            found["b"] = product(grad.mT, a).mT if b.stride(-2) == 1 else product(a.mT, grad)
    return {name: found.get(name) for name in wanted}


def _dot(problem: Any, arrays: Tensors, wanted: Sequence[str], grads: Sequence[torch.Tensor]) -> Tensors:
    return {name: grads[0] * arrays[other] for name, other in ("xy", "yx") if name in wanted}


def _attention(problem: Any, arrays: Tensors, wanted: Sequence[str], grads: Sequence[torch.Tensor]) -> Tensors:
    return through(partial(_attend, problem), arrays, wanted, grads)


def _attend(problem: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, **more: torch.Tensor) -> Any:
    """Attention with every option, in PyTorch. Only its plain forms avoid holding all the scores."""
    scale, window, lse = (getattr(problem, name, None) for name in ("scale", "window", "lse"))
    (q_len, width), kv_len = q.shape[2:], k.shape[2]
    more.pop("out", None)
    if not (more or window or lse or problem.softcap) and (q_len == kv_len or not problem.causal):
        return functional.scaled_dot_product_attention(
            q, k, v, is_causal=bool(problem.causal), scale=scale, enable_gqa=problem.group > 1
        )
    wide = torch.promote_types(q.dtype, torch.float32)
    keys, values = (each.to(wide).repeat_interleave(problem.group, 1) for each in (k, v))
    scores = q.to(wide) @ keys.mT * (scale or width**-0.5)
    if problem.softcap:
        scores = problem.softcap * torch.tanh(scores / problem.softcap)
    ends = more["kv_lens"][:, None, None, None] if "kv_lens" in more else kv_len
    key = torch.arange(kv_len, device=q.device)
    behind = torch.arange(q_len, device=q.device)[:, None] + (ends - q_len) - key
    seen = (behind >= 0) & (behind < (window or kv_len)) if problem.causal else key < ends
    if (mask := more.get("mask")) is not None:
        if mask.dtype == torch.bool:
            seen = seen & mask
        else:
            scores = scores + scores.new_tensor(problem.slopes())[:, None, None] * mask
    scores = scores.masked_fill(~seen, -torch.inf)
    if "sinks" in more:
        scores = torch.cat([scores, more["sinks"].to(wide)[:, None, None].expand(*scores.shape[:3], 1)], -1)
    empty = scores.isneginf().all(-1, keepdim=True)
    scores = scores.masked_fill(empty, 0)
    out = (scores.softmax(-1)[..., :kv_len].masked_fill(empty, 0) @ values).to(q.dtype)
    return (out, scores.logsumexp(-1).masked_fill(empty[..., 0], 0).float()) if lse else out


# By the operation's name: from the problem, the arrays, the names that need a gradient, and the outputs' gradients.
GRADIENTS: Mapping[str, Callable[[Any, Tensors, Sequence[str], Sequence[torch.Tensor]], Tensors]] = {
    "gemm": _gemm,
    "attention": _attention,
    "dot": _dot,
}
