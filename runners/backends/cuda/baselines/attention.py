"""The baselines for attention: cuDNN and FlashAttention-2 where PyTorch is installed, and cuDNN's own graph API."""

import importlib.util
import logging
from collections.abc import Mapping

from tilewright.kernels.attention.problem import Attention
from tilewright.kernels.dtypes import Array
from tilewright.runners.backends.base import Baseline
from tilewright.runners.backends.cuda.timer import EventTimer

_log = logging.getLogger("tilewright")


def baselines(problem: Attention, buffers: Mapping[str, Array], timer: EventTimer) -> list[Baseline]:
    """Return those that accept the problem. PyTorch's third kernel, which takes f32, stands in when none does."""
    if problem.softcap or problem.sinks or not importlib.util.find_spec("torch"):
        return []
    import torch

    from tilewright.runners.backends.cuda.baselines import attention_pytorch
    from tilewright.runners.backends.cuda.baselines.attention_tensors import Batch

    if not torch.cuda.is_available():
        return []
    batch = Batch(problem, buffers, timer)
    makers = attention_pytorch.makers(problem)
    if importlib.util.find_spec("cudnn"):
        from tilewright.runners.backends.cuda.baselines import attention_cudnn

        makers |= attention_cudnn.makers(problem)
    found: list[Baseline] = []
    for name, make in (makers | {"efficient-attention": attention_pytorch.efficient}).items():
        if name != "efficient-attention" or not found:
            try:
                found.append(batch.baseline(name, make(batch)))
            except (RuntimeError, ValueError) as error:  # such as "No available kernel"
                _log.debug("%s does not take %s: %s", name, problem, error)
    return found
