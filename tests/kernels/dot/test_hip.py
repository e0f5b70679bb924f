"""The CUDA source compiles for AMD's MI300, whose warps are 64 wide. ROCM_PATH says where hiprtc is."""

import ctypes
import os
from pathlib import Path

import pytest

from tests.support.kernels import H100
from tilewright.kernels.dot.cuda.dot import CudaDot
from tilewright.kernels.dot.problem import Dot
from tilewright.kernels.dot.reduction import Combine

HIPRTC = Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "lib", "libhiprtc.so")
MI300 = H100.model_copy(update={"compute_units": 304, "sub_group_sizes": (64,)})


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


@pytest.mark.skipif(not HIPRTC.exists(), reason="hiprtc is not installed")
@pytest.mark.parametrize(("dtype", "combine"), [*zip(["f16", "bf16", "f32", "f64"], Combine, strict=True)])
def test_it_compiles_for_gfx942(dtype, combine):
    family, problem = CudaDot(), Dot(n=2**20, dtype=dtype)
    config = family.safe(problem, MI300) | {"COMBINE": int(combine)}
    assert config["SHUFFLE"] == 64
    assert b"gfx942" in compile_for_mi300(family.build(problem, config, MI300))
