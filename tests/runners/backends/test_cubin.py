import pytest

from tilewright.kernels.plan import Build
from tilewright.kernels.source import Source
from tilewright.runners.backends.cuda.cubin import parameter_sizes

TEXT = """
struct __align__(64) Map { char bytes[128]; };
struct Large { char bytes[5000]; };
extern "C" __global__ void k(int* x, char c, double d, const __grid_constant__ Map map, short s) { *x = c + d + s; }
extern "C" __global__ void k2(Large large, int* x) { *x = large.bytes[*x]; }
extern "C" __global__ void none() {}
"""


@pytest.mark.parametrize("capability", [80, 90])
def test_the_sizes_of_parameters_are_read_without_a_driver(capability):
    nvrtc = pytest.importorskip("tilewright.runners.compile.nvrtc")
    cubin = nvrtc.compile_binary(Build(Source("k.cu", TEXT), ()), capability)
    assert [parameter_sizes(cubin, entry) for entry in ("k", "k2", "none")] == [[8, 1, 8, 128, 2], [5000, 8], []]
