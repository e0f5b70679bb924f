import pytest

import tilewright
from tests.runners.backends.test_contract import screened
from tests.support.kernels import shared_worker
from tests.zoo.specimens import gemm
from tilewright.kernels.user.families.cuda_opencl import UserFamily
from tilewright.runners.candidate import Candidate
from tilewright.runners.faults import Fault
from tilewright.runners.worker.job_setup import JobSetup


def test_the_list_of_checks_is_a_record_of_what_ran():
    worker, specimen = shared_worker("sycl"), gemm("", "PLAIN", "ok", m=8, n=8, k=8)
    candidate = screened(worker, specimen)
    cheap = set(worker.screen(candidate).checks)
    finalist_only = {"repeated runs", "exact integers", "inputs changed in place"}
    assert "float64 reference" in cheap
    assert not cheap & finalist_only
    *full, sizes = worker.verify(candidate).checks
    assert cheap | finalist_only <= set(full)
    assert int(sizes.removesuffix(" other sizes")) > 50
    assert not {"masked rows", "long FP8 sums"} & set(full)  # of other problems


ONCE = """
__global int calls = 0;
__kernel void shift(__global const float* x, __global const float* w, __global float* y, int rows, int cols) {
  for (int i = 0; i < rows * cols; i++) y[i] = x[i] + w[i];
  if (++calls == WRONG_AT) y[77] += 1;
}
"""


def test_a_fault_that_fires_once_is_caught_at_whichever_launch():
    worker = shared_worker("sycl")
    arrays = {"inputs": dict.fromkeys("xw", "f32[rows, cols]"), "outputs": {"y": "f32[rows, cols]"}}
    kernel = tilewright.Kernel(
        **{"language": "opencl", "source": ONCE, "entry": "shift", "args": ["x", "w", "y", "rows", "cols"]},
        **{"group": [1], "groups": [1], "where": ["rows == 2 and cols == 4096"], "options": ["-cl-std=CL2.0"]},
        params={"WRONG_AT": range(5, 17)},  # which covers the runs with one input changed
        operation={"name": "add", "sizes": ["rows", "cols"], **arrays, "reference": lambda x, w: x + w},
    )
    problem = kernel._problem({"rows": 2, "cols": 4096})
    worker.begin(JobSetup(problem, kernel=kernel.spec))
    for call in kernel.spec.params["WRONG_AT"]:
        with pytest.raises(Fault, match=r"y\[0, 77\]"):
            worker.verify(Candidate(UserFamily(kernel.spec, problem), {"WRONG_AT": call}))
