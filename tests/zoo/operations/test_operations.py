"""The zoo of users' operations. A CPU runs a seeded sample, and a GPU all of it; `table.py` runs all on either."""

from random import Random

import pytest

from tests.zoo.operations.specimens import DTYPES, FAULTY, UNUSUAL

# Each of these needs a rule of its own: for ties, repeated indices, far rows, saturation, or a bad order of a sum.
ALWAYS = {
    "softmax-max_from_minus_1e4",
    "top_two-same_twice",
    "argmax-between_equals",
    "argmax-middle_of_equals",
    "gelu-by_erfc",
    "row_sum-by_sign",
}


def cases(specimens, sampled):
    every = [(specimen, dtype) for specimen in specimens for dtype in DTYPES]
    chosen = Random(0).sample(every, sampled) + [(each, "bf16") for each in specimens if each.name in ALWAYS]
    on_gpu = [pytest.param("cuda", *case, marks=pytest.mark.gpu) for case in every]
    return pytest.mark.parametrize(
        ("worker", "specimen", "dtype"),
        [*(("sycl", *case) for case in dict.fromkeys(chosen)), *on_gpu],
        indirect=["worker"],
        ids=lambda value: getattr(value, "name", value),
    )


@cases(FAULTY, 10)
def test_a_faulty_kernel_is_refused(worker, specimen, dtype):
    fault = specimen.fault(worker, dtype)
    assert fault
    assert fault.status == "wrong", fault


@cases(UNUSUAL, 2)
def test_a_correct_kernel_passes_however_unusual(worker, specimen, dtype):
    assert specimen.fault(worker, dtype) is None
