import pytest

from tests.support.intel import MAX, AsIf, compile_with_ocloc
from tests.support.kernels import assert_correct, local_device, sample_configs
from tilewright.kernels.dot.problem import Dot
from tilewright.kernels.dot.reduction import Combine
from tilewright.kernels.dot.sycl.dot import SyclDot

FAMILY = SyclDot()
WIDE_GROUPS = {"GROUP": 64, "ITEMS": 1, "VECTOR": 1, "ACCUMULATORS": 1, "CHUNKED": 0, "STREAMS": 0, "PREFETCH": 0}


def safe(problem):
    return FAMILY.safe(problem, local_device("sycl").device)


def test_the_safe_config_passes_all_checks():
    problem = Dot(n=50_021)
    assert_correct(FAMILY, problem, [safe(problem)])


@pytest.mark.parametrize(
    "problem",
    [
        Dot(n=20_011, dtype="f64"),
        Dot(n=20_011, dtype="f16", incx=-1, incy=-1),
        Dot(n=20_011, dtype="bf16", incx=1, incy=-1),
        Dot(n=20_011, dtype="f32", incx=-3, incy=2),
    ],
    ids=str,
)
def test_sampled_configs_are_right(problem):
    family = AsIf(FAMILY, MAX)
    assert_correct(family, problem, sample_configs(FAMILY, problem, MAX, 3), full=False)
    one_item = [each for each in sample_configs(FAMILY, problem, local_device("sycl").device, 50) if each["GROUP"] == 1]
    assert_correct(FAMILY, problem, one_item[:3], full=False)


@pytest.mark.parametrize(
    ("width", "combine"),
    [(64, Combine.LAST_GROUP), (32, Combine.SECOND_LAUNCH), (0, Combine.ATOMICS), (64, Combine.HOST)],
)
def test_each_way_to_reduce_and_to_combine_is_right(width, combine):
    problem = Dot(n=20_011, dtype="f64")
    config = safe(problem) | WIDE_GROUPS | {"SHUFFLE": width, "COMBINE": int(combine), "GROUPS_PER_UNIT": 4}
    assert_correct(FAMILY, problem, [config], full=False)


def test_it_compiles_for_a_gpu(tmp_path):
    problem = Dot(n=2**20, dtype="f64")
    assert "dot_product" in compile_with_ocloc(
        FAMILY, problem, FAMILY.safe(problem, MAX) | {"SHUFFLE": 32}, MAX, tmp_path
    )
