"""The vendor libraries on CUDA: a module for each operation, with `baselines(problem, buffers, timer)`."""
