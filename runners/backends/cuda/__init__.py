"""The CUDA back end: CuPy for memory, streams and checks, NVRTC to compile, the driver API to launch."""
