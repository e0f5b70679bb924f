"""Triton's interpreter as a device, for checking Triton kernels on a machine without a GPU."""
