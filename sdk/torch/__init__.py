"""Tilewright inside a PyTorch model."""

from tilewright.torch._recording import record

__all__ = ["record"]
