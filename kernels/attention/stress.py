"""Inputs that break a careless softmax."""

import math
from collections.abc import Sequence

from tilewright.kernels import ranges
from tilewright.kernels.draws import Draws
from tilewright.kernels.dtypes import FORMATS, Array
from tilewright.kernels.problem import Operand


def inputs(operands: Sequence[Operand], kind: str, draws: Draws) -> dict[str, Array]:
    dtype = operands[0].dtype
    values = {each.name: draws.normal(each.shape, dtype) for each in operands if not each.output}
    q, k = values["q"], values["k"]
    root_width = math.sqrt(q.shape[-1])
    overflow = 800.0 if dtype == "f64" else 100.0  # a logit beyond the range of exp
    if kind == "large logits":
        q *= overflow / 2
        q[..., 2::5, :] = k[..., 3::7, :] = values["v"][..., 1::4, :] = 0
    elif kind == "negative logits":  # every exp underflows unless the true maximum is taken off
        q[..., 0] = 16.0
        k[..., 0] = -1.5 * overflow * root_width / 16.0
    elif kind == "late maximum":  # the running maximum keeps growing, and jumps at the very last key
        q[..., 0] = 4.0
        rise = 24.0 * draws.xp.arange(k.shape[2], dtype="float64") / k.shape[2]
        rise[-1] += 4.0
        k[..., 0] = rise * (root_width / 4.0)
    if kind == "late maximum":  # V's columns, and so the outputs, cover the type's range
        values["v"] *= ranges.powers(draws, values["v"].shape[-1], *((-4, 12) if dtype == "f16" else (-60, 80)))
    elif kind == "large logits" and dtype != "f16":
        values["v"] *= 2.0**-30
    elif kind == "negative logits":  # the same logits from large queries and small keys, and the other way round
        scales = ranges.powers(draws, q.shape[-1], *((-4, 4) if dtype == "f16" else (-80, 80)))
        q *= scales
        k /= scales
    if "mask" in values:
        values["mask"] = _mask(2 * values["mask"], kind, dtype, draws)
    if "sinks" in values:
        values["sinks"] = 2 * values["sinks"] + 1
    return values


def _mask(mask: Array, kind: str, dtype: str, draws: Draws) -> Array:
    xp, keys = draws.xp, mask.shape[1]
    if kind == "masked blocks":  # as padding or a sliding window gives: whole tiles of −inf, then whole tiles of 0
        mask[...] = 0.0
        mask[3::7, 1::5] = 100.0
        mask[3::7, 2::5] = 99.0
        mask[:, : keys * 5 // 8] = -math.inf
        mask[:, keys - keys // 8 :] = -math.inf
        return mask
    mask = xp.where(draws.uniform(mask.shape) < 0.15, -math.inf, mask)
    if kind == "masked rows":
        # Frameworks mask with the lowest finite number too. A row that is finite but far down still has its softmax.
        lowest = -FORMATS["f32" if dtype == "f64" else dtype].largest
        mask = xp.where(draws.uniform(mask.shape) < 0.1, lowest, mask)
        mask[0::5] = -math.inf
        mask[1::5, : keys * 3 // 4] = -math.inf
        mask[2::5, keys // 4 + 1 :] = -math.inf
        mask[3::10] -= 200.0 * (mask[3::10] > -100)
        mask[8::10] = -10000.0
        mask[4::10] = lowest
    return mask
