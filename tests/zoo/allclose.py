"""The usual check, for comparison: one run on random inputs and a zeroed output, then `allclose`."""

import numpy as np

from tilewright.kernels.draws import Draws
from tilewright.kernels.dtypes import decode, encode, size_of
from tilewright.kernels.reference import reference_of
from tilewright.kernels.strided import view
from tilewright.runners.process.child import begin_step
from tilewright.runners.process.steps import Step

_SLACK_BYTES = 2**16  # zeros on both sides, as fresh memory has


def passes(backend, problem, build, plan):
    """Runs in a worker process, on the SYCL device."""

    def zeros(size_bytes):
        roomy = backend.allocate(size_bytes + 2 * _SLACK_BYTES)
        roomy.fill(0)
        return roomy[_SLACK_BYTES:-_SLACK_BYTES]

    *inputs, output = problem.operands()
    buffers = {each.name: zeros(each.span_bytes) for each in problem.operands()}
    buffers |= {each.name: zeros(each.size_bytes) for each in plan.scratch}
    reference = reference_of(problem)
    case, rounded = reference.cases()[0], {}
    drawn = reference.inputs(case, Draws(np, 0))
    for each in inputs:
        stored = view(np, buffers[each.name], each)
        stored[...] = encode(np, drawn[each.name], each.dtype)
        rounded[each.name] = decode(stored, each.dtype)
    expected = reference.expected(case, rounded, np)[output.name].values
    begin_step(Step(10, "run"))
    backend.bind(backend.load(build, None), plan, buffers).run()
    tolerance = 1e-2 if size_of(problem.dtype) == 2 else 1e-3
    return np.allclose(decode(view(np, buffers[output.name], output), output.dtype), expected, tolerance, tolerance)


def open_backend(local):
    from tilewright.runners.backends.sycl.backend import SyclBackend

    return SyclBackend(local)
