import pytest

from tests.support.kernels import A100, ADA, H100, assert_correct, compile_cuda, local_device, sample_configs
from tilewright.kernels.dot.cuda.dot import CudaDot
from tilewright.kernels.dot.problem import Dot
from tilewright.kernels.dot.reduction import Combine

FAMILY = CudaDot()
PROBLEMS = [
    Dot(n=1_000_003, dtype="f64"),
    Dot(n=2**22, dtype="f32"),
    Dot(n=700_001, dtype="f16"),
    Dot(n=300_007, dtype="bf16", incx=-1, incy=-1),
    Dot(n=500_009, dtype="f32", incx=-3, incy=2),
]


def one_of_each_combine(problem, device):
    configs = sample_configs(FAMILY, problem, device, 100)
    return [next(config for config in configs if config["COMBINE"] == combine) for combine in Combine]


@pytest.mark.parametrize(("problem", "device"), [*zip(PROBLEMS, [H100, A100, ADA, H100, A100], strict=True)], ids=str)
def test_compiles_without_spills(problem, device):
    for config in one_of_each_combine(problem, device):
        assert " 0 bytes spill stores" in compile_cuda(FAMILY, problem, config, device).log


@pytest.mark.gpu
@pytest.mark.parametrize("problem", PROBLEMS, ids=str)
def test_passes_all_checks(problem):
    assert_correct(FAMILY, problem, one_of_each_combine(problem, local_device("cuda").device))
