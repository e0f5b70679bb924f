"""One step of heat diffusion on a grid, with a five-point stencil. The input has a border of one cell."""


def reference(x, rate):
    centre = x[1:-1, 1:-1]
    return centre + rate * (x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] - 4 * centre)
