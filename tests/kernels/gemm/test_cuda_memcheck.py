"""compute-sanitizer on ragged shapes. The buffers have no halos here, so that it sees a single byte too many."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.kernels import compile_cuda, local_device, sample_configs
from tilewright.kernels.gemm.cuda import FAMILIES
from tilewright.kernels.gemm.problem import Gemm

PROBLEMS = [
    Gemm(m=1531, n=1777, k=333, dtype="bf16", layout="nt"),
    Gemm(m=265, n=1000, k=520, dtype="f16", layout="tn", batch=2),
    Gemm(m=13, n=1001, k=2056, dtype="bf16", layout="nt"),
    Gemm(m=131, n=67, k=1001, dtype="f32", layout="nn", compute="tf32"),
    Gemm(m=131, n=261, k=701, dtype="f64", layout="tt"),
]


def launch_samples():
    import cupy

    from tilewright.runners.cuda.launcher import Launcher, Module

    device = local_device("cuda").device
    cupy.cuda.Device().synchronize()
    samples = [
        (family, problem, config, device)
        for problem in PROBLEMS
        for family in FAMILIES
        if family.unfit(problem, device) is None
        for config in sample_configs(family, problem, device, 8 if family is FAMILIES[0] else 2)
    ]
    for (family, problem, config, _), binary in zip(
        samples, ThreadPoolExecutor().map(lambda sample: compile_cuda(*sample), samples), strict=True
    ):
        plan, module = family.launches(problem, config, device), Module(binary.cubin)
        sizes = {operand.name: operand.span_bytes for operand in problem.operands()}
        sizes |= {scratch.name: scratch.size_bytes for scratch in plan.scratch}
        buffers = {name: cupy.cuda.Memory(size) for name, size in sizes.items()}
        for launch in plan.launches:
            Launcher(module, launch, {name: buffer.ptr for name, buffer in buffers.items()}, 0)()
        cupy.cuda.Device().synchronize()
        print("launched", family.name, problem, config, flush=True)


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="compute-sanitizer is not installed")
def test_memcheck_is_clean(request):
    sanitizer = ["compute-sanitizer", "--tool=memcheck", "--report-api-errors=no", "--error-exitcode=1"]
    command = [*sanitizer, sys.executable, "-m", "tests.kernels.gemm.test_cuda_memcheck"]
    run = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout[-4000:] + run.stderr[-2000:]
    assert run.stdout.count("launched") >= 2 * len(PROBLEMS)


if __name__ == "__main__":
    launch_samples()
