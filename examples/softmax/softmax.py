"""The softmax of each row."""

import numpy as np


def reference(x):
    weights = np.exp(x - x.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def pytorch(x):
    import torch

    return torch.softmax(x, dim=1)
