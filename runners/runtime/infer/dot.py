"""Infers a dot product from its vectors. Their strides are the increments."""

from dataclasses import replace

from tilewright.kernels.errors import InvalidInput
from tilewright.runners.runtime.binding import Binding, Layouts, bind, problem_of, shapes


def dot(arrays: Layouts) -> Binding:
    x, y = arrays["x"], arrays["y"]
    if len(x.shape) != 1 or x.shape != y.shape:
        raise InvalidInput(f"dot takes two vectors of one length, not {shapes(arrays)}")
    incx, incy = (max(1, each.strides[0]) if x.shape[0] > 1 else 1 for each in (x, y))
    problem = problem_of({"op": "dot", "n": x.shape[0], "dtype": x.dtype, "incx": incx, "incy": incy})
    *inputs, out = problem.operands()
    return bind(problem, arrays, (*inputs, replace(out, shape=(), strides=())))
