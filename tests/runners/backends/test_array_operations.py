"""The checks' own kernels on a GPU agree with NumPy, and pass a run only if every element is right."""

import numpy as np
import pytest

from tests.support.kernels import local_device
from tilewright.kernels.dtypes import decode, encode
from tilewright.runners.backends.array_operations import ArrayOperations
from tilewright.runners.backends.discovery import backend_type

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def backend():
    local = local_device("cuda")
    backend = backend_type("cuda")(local)
    yield backend
    backend.xp.cuda.get_current_stream().__exit__()


def test_the_array_library_stays_on_the_back_ends_stream_after_a_block_on_another(backend):
    with backend.xp.cuda.Stream():
        pass
    assert backend.xp.cuda.get_current_stream().is_non_blocking


@pytest.mark.parametrize(("start", "size"), [(0, 1), (0, 8), (3, 65_536), (0, 5_000_001), (0, 8_000_000)])
def test_one_unequal_byte_shows(backend, start, size):
    got, expected = backend.xp.zeros(start + size, "uint8")[start:], backend.xp.zeros(size, "uint8")
    for place in (0, size // 2, size - 1):
        assert backend.arrays.plainly_right([(got, expected)], [])
        got[place] = 1
        assert not backend.arrays.plainly_right([(got, expected), (expected, expected)], [])
        got[place] = 0


@pytest.mark.parametrize("bound_shape", [(), (1,), (1001, 1), (1001, 777)])
@pytest.mark.parametrize("wrong", [1.51, 0.49, float("nan"), float("inf")])
def test_one_element_outside_its_bound_shows(backend, bound_shape, wrong):
    xp = backend.xp
    got, expected, bound = xp.full((1001, 777), 1.5), xp.ones((777, 1001)).T, xp.full(bound_shape, 0.5)
    assert backend.arrays.plainly_right([], [(got, expected, bound)])
    got[-1, -1] = wrong
    assert not backend.arrays.plainly_right([], [(got, expected, bound)])


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64", "e4m3", "i16"])
@pytest.mark.parametrize("strided", [False, True])
def test_conversions_give_the_bits_that_the_host_does(backend, dtype, strided):
    xp, rng = backend.xp, np.random.default_rng(0)
    values = rng.standard_normal((300, 1001)) * 2.0 ** rng.integers(-30, 18, (300, 1001))
    values[0, :5] = [np.inf, -np.inf, -0.0, 1 + 2.0**-8, 1 + 3 * 2.0**-11]
    with np.errstate(all="ignore"):
        values = rng.integers(-99, 99, values.shape) if dtype == "i16" else values.astype("f4").astype("f8")
        right = encode(np, values, dtype)
    stored = xp.empty((300, 1003), right.dtype)[:, :1001] if strided else xp.empty(right.shape, right.dtype)
    backend.arrays.encode(stored, xp.asarray(values), dtype)
    assert stored.get().tobytes() == right.tobytes()
    assert backend.arrays.decode(stored, dtype).get().tobytes() == decode(right, dtype).tobytes()


@pytest.mark.parametrize("size", [1, 513, 3_000_001])
@pytest.mark.parametrize("last", [0.5, 7.0, float("nan"), float("inf")])
def test_flags_and_errors_are_those_of_the_host(backend, size, last):
    got, expected, bound = np.random.default_rng(0).random((3, size))
    got[-1], bound[size // 2], expected[size // 2] = last, 0.0, got[size // 2] if size > 1 else 0.5
    host, device = ArrayOperations(np), backend.arrays
    copies = [backend.xp.asarray(each) for each in (got, expected, bound)]
    with np.errstate(all="ignore"):
        assert (device.outside(*copies).get() == host.outside(got, expected, bound)).all()
        assert (device.beyond(copies[0], 0.5).get() == host.beyond(got, 0.5)).all()
        ours, right = device.errors(*copies), host.errors(got, expected, bound)
    assert ours == pytest.approx(right) if np.isfinite(right.sum_of_ratios) else not np.isfinite(ours.sum_of_ratios)
    assert device.sum_of_squares(copies[1]) == pytest.approx(host.sum_of_squares(expected))
