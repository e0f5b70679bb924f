"""NumPy on a CPU: a module for each operation, with `baselines(problem, buffers, filler)`."""
