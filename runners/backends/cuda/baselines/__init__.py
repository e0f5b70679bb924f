"""The vendor libraries on CUDA: a module for each operation, with `vendors(problem, buffers, stopwatch)`."""
