"""The transpose of a matrix."""


def reference(x):
    return x.T
