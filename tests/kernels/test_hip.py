"""The CUDA sources of dot and elementwise compile for AMD's MI300, whose warps are 64 wide. ROCM_PATH finds hiprtc."""

import ctypes
import os
from pathlib import Path

import pytest

from tests.support.kernels import H100
from tilewright.kernels.dot.cuda.dot import CudaDot
from tilewright.kernels.dot.problem import Dot
from tilewright.kernels.dot.reduction import Combine
from tilewright.kernels.elementwise.cuda.elementwise import CudaElementwise
from tilewright.kernels.elementwise.problem import Elementwise

HIPRTC = Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "lib", "libhiprtc.so")
MI300 = H100.model_copy(update={"compute_units": 304, "sub_group_sizes": (64,)})

pytestmark = pytest.mark.skipif(not HIPRTC.exists(), reason="hiprtc is not installed")


def strings(texts):
    return (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))


def compile_for_mi300(build):
    """The code object."""
    hiprtc, program, size, source = ctypes.CDLL(HIPRTC), ctypes.c_void_p(), ctypes.c_size_t(), build.source
    names, texts = zip(*source.headers, strict=True)
    hiprtc.hiprtcCreateProgram(
        ctypes.byref(program), source.text.encode(), source.name.encode(), len(names), strings(texts), strings(names)
    )

    def fetch(get_size, get):
        get_size(program, ctypes.byref(size))
        get(program, answer := ctypes.create_string_buffer(size.value + 1))
        return answer.raw

    flags = ["--offload-arch=gfx942", *build.flags]
    status = hiprtc.hiprtcCompileProgram(program, len(flags), strings(flags))
    assert status == 0, fetch(hiprtc.hiprtcGetProgramLogSize, hiprtc.hiprtcGetProgramLog).decode()
    return fetch(hiprtc.hiprtcGetCodeSize, hiprtc.hiprtcGetCode)


@pytest.mark.parametrize(("dtype", "combine"), [*zip(["f16", "bf16", "f32", "f64", "f32"], Combine, strict=True)])
def test_dot_compiles_for_gfx942(dtype, combine):
    family, problem = CudaDot(), Dot(n=2**20, dtype=dtype)
    config = family.safe(problem, MI300) | {"COMBINE": int(combine)}
    assert config["SHUFFLE"] == 64
    assert b"gfx942" in compile_for_mi300(family.build(problem, config, MI300))


@pytest.mark.parametrize(
    ("expr", "dtype"),
    [
        ("axpy", "bf16"),
        ("c = tanh(a[::-1, ::-1]) / sqrt(abs(b[0])) - max(exp(d), log(e[:, :1]))", "f16"),
        ("c = a + b[:, ::-1]", "f64"),
        ("c[:, ::2] = min(a[:, 1::2], 3) // b[:, ::-2] << 1", "i8"),
        ("c = a % b ^ ~d", "u64"),
    ],
)
def test_elementwise_compiles_for_gfx942(expr, dtype):
    family, problem = CudaElementwise(), Elementwise(expr=expr, shape="64x1024", dtype=dtype)
    assert b"gfx942" in compile_for_mi300(family.build(problem, family.safe(problem, MI300), MI300))
