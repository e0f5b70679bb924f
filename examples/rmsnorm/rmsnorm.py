"""RMSNorm: each row over its root mean square, times a weight. The factor is kept for a backward pass."""

import numpy as np


def reference(x, w, eps):
    scale = 1 / np.sqrt((x * x).mean(axis=1) + eps)
    return x * scale[:, None] * w, scale


def pytorch(x, w, eps):
    import torch

    return torch.nn.functional.rms_norm(x, w.shape, w, eps)
