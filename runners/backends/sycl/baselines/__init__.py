"""NumPy on a CPU: a module for each operation, with `vendors(problem, buffers, filler)`."""
