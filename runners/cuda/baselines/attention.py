"""cuDNN and FlashAttention-2, where PyTorch is installed."""

import importlib.util
from collections.abc import Mapping

from tilewright.kernels.attention.problem import Attention
from tilewright.kernels.dtypes import Array
from tilewright.runners.backend import Vendor
from tilewright.runners.cuda.stopwatch import Stopwatch


def vendors(problem: Attention, buffers: Mapping[str, Array], stopwatch: Stopwatch) -> list[Vendor]:
    if not importlib.util.find_spec("torch"):
        return []
    from tilewright.runners.cuda.pytorch import attention_vendors

    return attention_vendors(problem, buffers, stopwatch)
