"""How often each of `bins` values occurs."""

import numpy as np


def generate(rng, n, bins):
    """Values must name a bin. Low ones are commoner, so that threads contend for them."""
    return {"values": (bins * rng.random(n) ** 2).astype("int32")}


def reference(values, bins):
    return np.bincount(values, minlength=bins)
