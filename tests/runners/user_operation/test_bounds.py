"""Verdicts that need a rule of their own: outliers, FP8, scalars, and references that compute in unusual ways."""

import pytest

from tests.support.kernels import shared_worker
from tests.support.tuning import Tuning
from tilewright.kernels.user.kernel_file.spec import KernelSpec
from tilewright.runners.faults import ReferenceFault

_TYPES = {"f32": "float", "f16": "half", "bf16": "ushort", "e4m3": "uchar", "i32": "int"}


@pytest.fixture
def correct(tmp_path):
    """Returns a function that checks a kernel of one work-item with each V, and gives those that pass."""

    def check(body, reference, inputs, outputs, n, variants=1, where="n <= 40", scalars=None):
        scalars, arrays = scalars or {}, inputs | outputs
        declared = [f"__global {_TYPES[kind.split('[')[0]]}* {name}" for name, kind in arrays.items()]
        declared += ["int n", *(f"float {name}" for name in scalars)]
        (tmp_path / "k.cl").write_text(f'#include "tilewright.h"\n__kernel void k({", ".join(declared)}) {{ {body} }}')
        arguments = ", ".join([*inputs, "n", *scalars])
        (tmp_path / "r.py").write_text(f"import numpy as np\ndef r({arguments}):\n    {reference}\n")
        operation = {"name": "op", "sizes": ["n"], "scalars": scalars, "inputs": inputs, "outputs": outputs}
        fields = {"name": "k", "language": "opencl", "source": "k.cl", "entry": "k", "group": [1], "groups": [1]}
        fields |= {"args": [*arrays, "n", *scalars], "where": [where], "operation": operation | {"reference": "r.py:r"}}
        specs = [KernelSpec.gather(fields | {"params": {"V": [each]}}, tmp_path) for each in range(variants)]
        jobs = [Tuning(shared_worker("sycl"), {"op": "op", "n": n}, kernel=each, check_only=True) for each in specs]
        return [variant for variant, job in enumerate(jobs) if job.outcome.winner is not None]

    return check


X = {"x": "f32[n]"}
SUM = "float s = 0; for (int i = {}; i < {}; i++) s += x[i] * x[i]; y[0] = float_to_bf16(sqrt(s));"
NORM = "return np.sqrt((x * x).sum())"


def test_a_term_dropped_at_either_end_shows_though_no_short_length_is_claimed(correct):
    body = SUM.format("V == 1", "n - (V == 2)")
    assert correct(body, NORM, X, {"y": "bf16[]"}, 3001, 3, "n == 3001") == [0]


def test_a_tail_dropped_only_on_long_inputs_shows(correct):
    body = SUM.format(0, "(V && n > 20000 ? n / 4 * 4 : n)")
    assert correct(body, NORM, X, {"y": "bf16[]"}, 50_257, 2, "n < 9 or n == 50257") == [0]


def test_a_minimum_that_skips_its_last_element_is_refused(correct):
    body = "float m = INFINITY; for (int i = 0; i < n - V; i++) m = fmin(m, x[i]); y[0] = m;"
    assert correct(body, "return x.min()", X, {"y": "f32[]"}, 50_257, 2, "n == 50257") == [0]


def test_fp8_must_be_rounded_to_nearest_and_saturate(correct):
    body = """for (int i = 0; i < n; i++) {
      const float size = fmin(fabs(x[i]), V == 2 ? 416.0f : 448.0f);
      const int e = max(size > 0 ? ilogb(size) : -6, -6);
      const int code = (e + 6) * 8 + (int)(V == 1 ? ldexp(size, 3 - e) : rint(ldexp(size, 3 - e)));
      y[i] = (V == 3 && fabs(x[i]) > 464 ? 0x7f : code) | (x[i] < 0) << 7;
    }"""
    assert correct(body, "return np.clip(x, -448, 448)", X, {"y": "e4m3[n]"}, 40, 4) == [0]


def test_a_scalar_may_be_rounded_before_or_after_it_cancels(correct):
    body = """for (int i = 0; i < n; i++) {
      const float rest = V == 0 ? 1 - beta : V == 1 ? 0.001f : 0.001002f;
      y[i] = rest * x[i], z[i] = rest * x[i] / (V == 0 ? 1 - beta * beta : 0.001999f);
    }"""
    reference, outputs = "return (1 - beta) * x, (1 - beta) * x / (1 - beta**2)", {"y": "f32[n]", "z": "f32[n]"}
    assert correct(body, reference, X, outputs, 40, 3, scalars={"beta": 0.999}) == [0, 1]


def test_a_reference_in_pytorch_allows_the_digits_that_it_loses_in_f32(correct):
    pytest.importorskip("torch")
    body = "for (int i = 0; i < n; i++) y[i] = (V ? 1.001f : 1) * (1 - 1 / (1 + exp(-x[i])));"
    reference = "import torch; return 1 - torch.sigmoid(torch.tensor(x))"
    assert correct(body, reference, X, {"y": "f32[n]"}, 8, 2, "n == 8") == [0]


def test_a_table_of_frequencies_from_plain_python_is_rounded_too(correct):
    body = "for (int i = 0; i < n; i++) y[i] = x[i] * cos(i * (V ? 0.1001f : 0.1f));"
    reference = "return x * np.cos(np.outer(np.arange(n), [0.1])[:, 0])"
    assert correct(body, reference, X, {"y": "f32[n]"}, 4000, 2, "n == 4000") == [0]


def test_a_logarithm_of_a_sum_may_lose_the_digits_that_its_maximum_cancels(correct):
    body = """for (int i = 0; i < n; i++) {
      const float a = x[2 * i], b = x[2 * i + 1], m = fmax(a, b);
      y[i] = m + log(exp(a - m) + exp(b - m)) + V * 1e-4f;
    }"""
    reference = "return np.logaddexp.reduce(x, axis=1)"
    assert correct(body, reference, {"x": "f32[n, 2]"}, {"y": "f32[n]"}, 4000, 2, "n == 4000") == [0]


def test_a_kernel_may_round_to_16_bits_where_its_reference_does(correct):
    body = """for (int i = 0; i < n; i++) {
      ushort rounded;
      vstore_half(x[i] * (V ? 0.701f : 0.7f), 0, (__private half*)&rounded);
      vstore_half(vload_half(0, (__private half*)&rounded) * vload_half(i, w), i, y);
    }"""
    reference, inputs = "return (x * 0.7).astype('float16').astype('float64') * w", X | {"w": "f16[n]"}
    assert correct(body, reference, inputs, {"y": "f16[n]"}, 200_000, 2, "n == 200000") == [0]


def test_pooling_may_give_any_of_equal_elements_but_no_other(correct):
    body = """for (int i = 0; i < n; i++) {
      int best = 3 * i;
      for (int t = 0; t < 9 - V; t++) {
        const int at = t % 3 * 3 * n + 3 * i + t / 3;
        if (x[at] > x[best]) best = at;
      }
      y[i] = best;
    }"""
    reference = "t = x.reshape(3, n, 3).swapaxes(0, 1).reshape(n, 9).argmax(1); "
    reference += "return t // 3 * 3 * n + 3 * np.arange(n) + t % 3"
    assert correct(body, reference, {"x": "f32[3, 3 * n]"}, {"y": "i32[n]"}, 4000, 2, "n == 4000") == [0]


def test_a_reference_that_draws_random_numbers_is_blamed(correct):
    body = "for (int i = 0; i < n; i++) y[i] = float_to_bf16(x[i]);"
    with pytest.raises(ReferenceFault, match="other values for y when it was run again"):
        correct(body, "return x + 0.1 * np.random.randn(n)", X, {"y": "bf16[n]"}, 40)
