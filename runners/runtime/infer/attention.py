"""Infers an attention problem from its arrays, in the layout that needs the least copying."""

from typing import Any

from tilewright.kernels.errors import InvalidInput
from tilewright.runners.runtime.binding import Binding, Layouts, bind, problem_of, shapes


def attention(arrays: Layouts, causal: bool = False, max_bias: float = 0.0, softcap: float = 0.0) -> Binding:
    q, k, v = (arrays[name].shape for name in "qkv")
    if not len(q) == len(k) == len(v) == 4:
        raise InvalidInput(f"attention takes q, k and v as [batch, heads, length, width], not {shapes(arrays)}")
    fields: dict[str, Any] = {
        **dict(zip(("batch", "q_heads", "q_len", "head_dim"), q, strict=True)),
        **{"op": "attention", "kv_heads": k[1], "kv_len": k[2], "v_dim": v[3], "dtype": arrays["q"].dtype},
        **{"mask": int("mask" in arrays), "sinks": int("sinks" in arrays)},
        **{"causal": causal, "max_bias": max_bias, "softcap": softcap},
    }
    bindings = (bind(problem_of(fields | {"layout": layout}), arrays) for layout in ("bhsd", "bshd"))
    return min(bindings, key=lambda binding: binding.copied_bytes)
