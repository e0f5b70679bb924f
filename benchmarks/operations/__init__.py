"""Users' own operations on a GPU: the examples beside PyTorch, tuning for energy, and a race with Kernel Tuner."""
