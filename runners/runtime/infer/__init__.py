"""For each operation, the problem that the arrays of a call describe."""
