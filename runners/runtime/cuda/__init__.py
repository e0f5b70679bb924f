"""Launches on PyTorch and CuPy arrays: on the caller's stream, with no copy and no wait."""
