"""The process that runs kernels: guarded buffers, checks, probe sizes and timing."""
