"""The CUDA families under the product's own checks."""

import pytest

from tests.support.kernels import assert_correct, local_device, sample_configs
from tilewright.kernels.gemm.cuda import FAMILIES
from tilewright.kernels.gemm.problem import Gemm

pytestmark = pytest.mark.gpu

WGMMA = FAMILIES[0]
PROBLEMS = [
    Gemm(m=2500, n=3000, k=520, dtype="bf16", layout="nt"),
    Gemm(m=1531, n=1777, k=333, dtype="f16", layout="nn", batch=2),
    Gemm(m=264, n=1000, k=2056, dtype="bf16", layout="tn", lda=272, ldb=1003, ldc=1002),
    Gemm(m=100, n=201, k=5000, dtype="f16", layout="tt", batch=3, ldc=208),
    Gemm(m=13, n=3001, k=2056, dtype="bf16", layout="nt", lda=2064),
    Gemm(m=37, n=3000, k=3016, dtype="f16", layout="nt"),  # paced, and with early releases
    Gemm(m=3, n=520, k=1000, dtype="f16", layout="nt", batch=2),
    Gemm(m=8, n=100, k=100_000, dtype="bf16", layout="nn"),
    Gemm(m=517, n=260, k=1001, dtype="f32", layout="nn", batch=2),
    Gemm(m=300, n=520, k=700, dtype="f32", layout="tt", compute="tf32"),
    Gemm(m=1531, n=1500, k=333, dtype="f32", layout="nn", compute="tf32", batch=2),
    Gemm(m=301, n=520, k=700, dtype="f32", layout="nt", compute="f16"),
    Gemm(m=300, n=521, k=700, dtype="f32", layout="tn", compute="f16"),
    Gemm(m=301, n=260, k=700, dtype="f64", layout="nn", ldc=263),
    Gemm(m=130, n=261, k=701, dtype="f64", layout="tt", batch=2),
]
FAR = 2**25  # 65 rows this far apart reach past 2^31 elements


def fitting(problem):
    device = local_device("cuda").device
    return [(family, device) for family in FAMILIES if family.unfit(problem, device) is None]


@pytest.mark.parametrize("problem", PROBLEMS, ids=str)
def test_sampled_configs_are_right(problem):
    for family, device in fitting(problem):
        configs = sample_configs(family, problem, device, 16 if family is WGMMA else 4)
        assert_correct(family, problem, configs, full=False)
        assert_correct(family, problem, configs[1:3])


@pytest.mark.parametrize(
    "problem",
    [
        Gemm(m=70, n=72, k=72, dtype="bf16", layout="nt", lda=FAR),
        Gemm(m=16, n=72, k=72, dtype="f16", layout="nt", ldb=FAR),
        Gemm(m=70, n=72, k=72, dtype="bf16", layout="nn", ldb=FAR + 1),
        Gemm(m=70, n=72, k=72, dtype="bf16", layout="tn", ldc=FAR),
        Gemm(m=35, n=72, k=35, dtype="f32", layout="tn", batch=2, lda=FAR),
    ],
    ids=str,
)
def test_offsets_past_32_bits(problem):
    for family, device in fitting(problem):
        assert_correct(family, problem, sample_configs(family, problem, device, 3), full=False)
