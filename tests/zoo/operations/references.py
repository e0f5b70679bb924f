"""The references of the zoo's operations, written as users write them."""

import math

import numpy as np


def rmsnorm(x, w, eps):
    scale = 1 / np.sqrt((x * x).mean(axis=1) + eps)
    return x * scale[:, None] * w, scale


def layernorm(x, w, eps):
    return (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + eps) * w


def softmax(x):
    weights = np.exp(x - x.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def labels(rng, rows, cols):
    return {"label": rng.integers(0, cols, rows)}


def cross_entropy(x, label, rows):
    highest = x.max(axis=1)
    return np.log(np.exp(x - highest[:, None]).sum(axis=1)) + highest - x[np.arange(rows), label]


def row_sum(x):
    return x.sum(axis=1)


def scan(x):
    return np.cumsum(x, axis=1)


def argmax(x):
    return x.argmax(axis=1)


def top_two(x):
    index = np.argsort(-x, axis=1, kind="stable")[:, :2]
    return np.take_along_axis(x, index, axis=1), index


def quantise(x):
    scale = np.maximum(np.abs(x).max(axis=1), 1e-12) / 127
    return np.rint(x / scale[:, None]), scale


def stencil(x):
    return x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] - 4 * x[1:-1, 1:-1]


def convolve(x, w, rows, cols):
    y = np.zeros((rows, cols))
    for row in range(rows):
        y[row] = np.correlate(x[row], w, "valid")
    return y


def gelu(x):
    return 0.5 * x * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))


def softplus(x):
    return np.log(1 + np.exp(x))


def momentum(x, v, g, rate):
    v = 0.9 * v + g
    return x - rate * v, v


def rotate(x, rows, cols):
    angle = np.arange(rows)[:, None] * 10000.0 ** (-np.arange(cols) / cols)
    first, second = x[:, :cols], x[:, cols:]
    return np.hstack([first * np.cos(angle) - second * np.sin(angle), second * np.cos(angle) + first * np.sin(angle)])


def targets(rng, rows, cols):
    return {"index": rng.integers(0, cols, rows)}


def scatter_add(x, index, cols):
    y = np.zeros(cols)
    np.add.at(y, index, x)
    return y


def histogram(index, cols):
    return np.bincount(index, minlength=cols)


def gather(x, index):
    return x[index]
