"""The generated kernels, on both back ends."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.intel import MAX, AsIf, compile_with_ocloc
from tests.support.kernels import A100, ADA, H100, assert_correct, compile_cuda, sample_configs, shared_worker
from tilewright.kernels.catalog import built_in
from tilewright.kernels.elementwise.problem import Elementwise
from tilewright.runners.worker.job_setup import JobSetup

(CUDA,), (SYCL,) = built_in("elementwise", "cuda"), built_in("elementwise", "sycl")
INTEGERS = "c = (min(a // b, ~d) * abs(a % b) ^ -max(a, 3) << 3) + ((a & b | d) >> 2) - e[0]"
FLOATS = "y = tanh(x[:, ::-1]) / sqrt(abs(y)) - 0.1 * max(exp(-a), log(b[:, :1])) + min(a, 2)"
PROBLEMS = [
    *(Elementwise(expr=INTEGERS, shape="37x131", dtype=dtype) for dtype in ("i8", "u16", "i32", "u64", "i64")),
    *(Elementwise(expr=FLOATS, shape="33x72", dtype=dtype) for dtype in ("f16", "bf16", "f32", "f64")),
    Elementwise(expr="c[::-1, 1:, ::-2] = a[:, :-1, ::2] * b[2, 1:, None, 0]", shape="5x9x67", dtype="u8"),
    Elementwise(expr="fill", shape=1003, dtype="bf16"),
    Elementwise(expr="x[3:] = -1", shape=1003, dtype="i16"),
]


def family_of(worker):
    return CUDA if worker.device.backend == "cuda" else SYCL


@pytest.mark.parametrize("problem", PROBLEMS, ids=str)
def test_every_type_and_step_is_right(worker, problem):
    family = family_of(worker)
    assert_correct(
        family, problem, sample_configs(family, problem, worker.device, 8 if family is CUDA else 2), full=False
    )


@pytest.mark.parametrize(
    "problem",
    [Elementwise(expr="y = 2.5 * x[::-1] + y", shape=5003), Elementwise(expr=INTEGERS, shape="7x35", dtype="i8")],
    ids=str,
)
def test_the_safe_config_passes_all_checks(worker, problem):
    family = family_of(worker)
    assert_correct(family, problem, [family.safe(problem, worker.device)])


def test_counting_in_64_bits_is_right(worker):
    """Only problems of 2^31 elements need it, which are too large for a test."""

    class Long(type(family_of(worker))):
        def defines(self, problem, config, device):
            return super().defines(problem, config, device) | {"LONG_COUNTS": True}

    assert_correct(Long(), PROBLEMS[9], [Long().safe(PROBLEMS[9], worker.device)], full=False)


def test_the_configs_for_gpus_are_right_on_a_cpu():
    problem = Elementwise(expr="y[:, 1:] = a[::-1, :0:-1] * b[0, 1:] + y[:, 1:]", shape="70x132")
    assert_correct(AsIf(SYCL, MAX), problem, sample_configs(SYCL, problem, MAX, 2), full=False)


@pytest.mark.parametrize("backend", ["sycl", pytest.param("cuda", marks=pytest.mark.gpu)])
@settings(derandomize=True, max_examples=25, deadline=None)
@given(data=st.data(), rows=st.integers(1, 4), length=st.integers(1, 70))
def test_views_at_any_start_are_right(backend, data, rows, length):
    """Few steps, since each kind of step is another binary."""

    def view(count, side, steps):
        step = data.draw(st.sampled_from(steps))
        lowest = data.draw(st.integers(0, side - (count - 1) * abs(step) - 1))
        highest = lowest + (count - 1) * abs(step)
        return f"{lowest}:{highest + 1}:{step}" if step > 0 else f"{highest}:{lowest - side - 1}:{step}"

    c, a = (f"{view(rows, 9, (1, -2))}, {view(length, 211, steps)}" for steps in ((1, -1), (1, -1, -3)))
    problem, worker = Elementwise(expr=f"c[{c}] += a[{a}]", shape="9x211", dtype="u32"), shared_worker(backend)
    config = family_of(worker).safe(problem, worker.device) | {"VECTOR": 4}
    assert_correct(family_of(worker), problem, [config], full=False)


KNOWN_VALUE = """
import sys
from tests.support.kernels import compile_cuda, local_device
from tilewright.kernels.catalog import built_in, parse_problem
from tilewright.runners.backends.discovery import backend_type

local, (family,) = local_device(sys.argv[1]), built_in("elementwise", sys.argv[1])
backend, device = backend_type(sys.argv[1])(local), local.device
problem = parse_problem({"op": "elementwise", "expr": "c = a + b[::-1]", "shape": 6, "dtype": "uint32"})
config, buffers = family.safe(problem, device), {name: backend.allocate(24) for name in "abc"}
buffers["a"].view("uint32")[:], buffers["b"].view("uint32")[:] = backend.xp.arange(1, 13).reshape(2, 6)
binary = compile_cuda(family, problem, config, device).cubin if family.language == "cuda" else None
program = backend.load(family.build(problem, config, device), binary)
backend.bind(program, family.launches(problem, config, device), buffers).run()
print(*buffers["c"].view("uint32").tolist())
"""


def test_one_to_six_plus_seven_to_twelve_reversed_gives_six_13s(worker, pytestconfig):
    """In a process of its own, as the tests' process loads no driver."""
    command = [sys.executable, "-c", KNOWN_VALUE, worker.device.backend]
    assert subprocess.check_output(command, text=True, cwd=pytestconfig.rootpath).split() == ["13"] * 6


@pytest.mark.parametrize(
    ("expr", "dtype", "cuda_names"),
    [
        ("axpy", "f32", ["cublas", "cupy"]),
        ("y[::-2] += x[1::2]", "f64", ["cublas", "cupy"]),
        ("y += x", "f16", ["cublas", "cupy"]),
        ("scal", "f16", ["cublas", "cupy"]),
        ("scal", "f64", ["cublas", "cupy"]),
        ("c = a + b[::-1]", "u64", ["cupy"]),
        ("c = max(a * 3, b[0]) // 5", "i16", ["cupy"]),
        ("copy", "f32", ["cupy"]),
        ("fill", "i8", ["cupy"]),
    ],
)
def test_the_baselines_solve_the_same_problem(worker, expr, dtype, cuda_names):
    worker.begin(JobSetup(Elementwise(expr=expr, shape=1000, dtype=dtype)))
    ratios = worker.baselines()
    assert list(ratios) == (cuda_names if worker.device.backend == "cuda" else ["numpy"])
    assert all(0 <= ratio <= 1 and worker.sample_us(name) > 0 for name, ratio in ratios.items())


@pytest.mark.parametrize(
    ("problem", "device"), [(PROBLEMS[0], H100), (PROBLEMS[4], A100), (PROBLEMS[5], ADA), (PROBLEMS[9], H100)], ids=str
)
def test_it_compiles_for_cuda_without_spills(problem, device):
    assert " 0 bytes spill stores" in compile_cuda(CUDA, problem, CUDA.safe(problem, device), device).log


def test_it_compiles_for_an_intel_gpu(tmp_path):
    problem = Elementwise(expr="axpy", shape=2**20, dtype="bf16")
    assert "elementwise" in compile_with_ocloc(SYCL, problem, SYCL.safe(problem, MAX), MAX, tmp_path)
