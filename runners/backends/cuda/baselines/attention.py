"""cuDNN and FlashAttention-2, where PyTorch is installed."""

import importlib.util
from collections.abc import Mapping

from tilewright.kernels.attention.problem import Attention
from tilewright.kernels.dtypes import Array
from tilewright.runners.backends.base import Baseline
from tilewright.runners.backends.cuda.timer import EventTimer


def baselines(problem: Attention, buffers: Mapping[str, Array], timer: EventTimer) -> list[Baseline]:
    if not importlib.util.find_spec("torch"):
        return []
    from tilewright.runners.backends.cuda.baselines.pytorch import attention_baselines

    return attention_baselines(problem, buffers, timer)
