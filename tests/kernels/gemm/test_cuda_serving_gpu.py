"""FP8, epilogues and groups in the CUDA families, under the product's own checks."""

import pytest

from tests.support.intel import AsIf
from tests.support.kernels import A100, T4, assert_correct, local_device, sample_configs
from tilewright.cli.problem_arguments import problem_from
from tilewright.kernels import catalog
from tilewright.kernels.gemm.cuda import SKINNY, WGMMA

pytestmark = pytest.mark.gpu

PROBLEMS = [
    "gemm m=1531 n=3000 k=1040 dtype=e4m3 layout=nt scale=block",
    "gemm m=1531 n=3000 k=4096 dtype=e4m3 layout=nt",
    "gemm m=13 n=1001 k=5000 dtype=e4m3 layout=nt scale=block bias=1 residual=1",
    "gemm m=100 n=1040 k=2064 dtype=e5m2 layout=nt scale=block activation=swiglu batch=2",
    "gemm m=264 n=1001 k=333 dtype=e5m2 layout=tn scale=row batch=2 out_dtype=f16 activation=relu",
    "gemm m=2500 n=3008 k=520 dtype=bf16 layout=nt bias=1 activation=swiglu residual=1",
    "gemm m=13 n=3008 k=2056 dtype=f16 layout=nt bias=1 activation=swiglu",
    "gemm m=2500 n=3000 k=520 dtype=bf16 layout=nt bias=1 activation=gelu_tanh residual=1",
    "gemm m=1531 n=1777 k=333 dtype=f16 bias=1 activation=silu residual=1 batch=2",
    "gemm m=1531 n=3000 k=520 dtype=bf16 layout=nt activation=silu residual=1 residual_op=mul",
    "gemm m=13 n=3008 k=2056 dtype=f16 layout=nt activation=gelu_tanh residual=1 residual_op=mul",
    "gemm m=130 n=262 k=701 dtype=bf16 activation=swiglu out_dtype=f32",
    "gemm m=130 n=261 k=701 dtype=f32 bias=1 activation=gelu residual=1",
    "gemm m=130 n=262 k=701 dtype=f64 bias=1 activation=swiglu residual=1",
    "grouped_gemm groups=8 m=2500 n=1000 k=520 dtype=bf16",
    "grouped_gemm groups=130 m=300 n=523 k=333 dtype=f16",
    "grouped_gemm groups=7 m=1001 n=520 k=528 dtype=e4m3 scale=block",
    "grouped_gemm groups=33 m=45 n=520 k=528 dtype=e4m3 scale=row",
    "grouped_gemm groups=5 m=301 n=130 k=70 dtype=f32",
]


@pytest.mark.parametrize("words", PROBLEMS)
def test_sampled_configs_are_right(words):
    problem, device = problem_from([words]), local_device("cuda").device
    for family in catalog.fitting(problem, device):
        configs = sample_configs(family, problem, device, 10 if family.name == "gemm_wgmma" else 2)
        assert_correct(family, problem, configs, full=False)
        assert_correct(family, problem, configs[1:2])


@pytest.mark.parametrize(
    ("words", "changes"),
    [
        ("grouped_gemm groups=8 m=2500 n=1000 k=520 dtype=bf16", {"SWAP": 1, "WIDTH_UNIT": 32, "EPILOGUE": 2}),
        ("grouped_gemm groups=9 m=2500 n=1001 k=72 dtype=f16", {"SWAP": 1, "WIDTH_UNIT": 32, "EPILOGUE": 1}),
        ("gemm m=2500 n=3000 k=1040 dtype=bf16 layout=nt bias=1 residual=1", {"EPILOGUE": 2}),
        ("gemm m=2500 n=3000 k=520 dtype=f16 residual=1", {"SWAP": 1, "TILE_N": 112, "PINGPONG": 1, "EPILOGUE": 1}),
        ("gemm m=2500 n=3008 k=528 dtype=e4m3 scale=row bias=1 activation=swiglu", {"EPILOGUE": 1}),
        ("gemm m=2500 n=3000 k=520 compute=tf32", {"SWAP": 1, "X_FROM_REGISTERS": 1}),
        ("gemm m=2500 n=3000 k=1040 dtype=bf16 bias=1 residual=1", {"STREAM_K": 1, "EPILOGUE": 2}),
        ("gemm m=1531 n=3001 k=1040 dtype=e4m3 scale=block batch=2", {"STREAM_K": 1, "TILE_N": 128, "EPILOGUE": 1}),
        ("gemm m=2500 n=3000 k=1040 dtype=bf16 residual=1", {"EARLY_RELEASE": 1, "TILE_N": 128, "EPILOGUE": 1}),
        ("gemm m=2500 n=3000 k=520 dtype=f16", {"EARLY_RELEASE": 1, "TILE_N": 112, "PINGPONG": 1, "EPILOGUE": 1}),
        ("gemm m=60 n=5000 k=2056 dtype=bf16 layout=nt batch=2", {"TILE_M": 64, "EPILOGUE": 3, "PACE": 3200}),
        ("gemm m=1500 n=1000 k=72 dtype=f16 batch=7 ldc=1008", {"TILE_M": 64, "TILE_N": 48, "EPILOGUE": 3, "BAND": 5}),
    ],
    ids=str,
)
def test_the_paths_of_large_problems_are_right(words, changes):
    problem, device = problem_from([words]), local_device("cuda").device
    if reason := WGMMA.unfit(problem, device):
        pytest.skip(reason)
    config = {**WGMMA.safe(problem, device), "TILE_N": 256, "CLUSTER_M": 2, **changes}
    assert WGMMA.legal(problem, config, device)
    assert_correct(WGMMA, problem, [config])


@pytest.mark.parametrize(
    "words",
    [
        "gemm m=1 n=1001 k=5000 dtype=bf16 layout=nt batch=2 ldb=5008 bias=1 residual=1",
        "gemm m=1 n=1002 k=520 dtype=f16 layout=nt bias=1 activation=swiglu",
    ],
)
def test_a_single_row_without_fragments_is_right(words):
    problem, device = problem_from([words]), local_device("cuda").device
    if reason := SKINNY.unfit(problem, device):
        pytest.skip(reason)
    assert_correct(
        SKINNY, problem, [{"TILE_M": 1, "TILE_N": 4, "WARPS": 8, "DEPTH": 2, "PREFETCH": each} for each in (0, 1)]
    )


@pytest.mark.parametrize(
    ("older", "words"),
    [
        (T4, "gemm m=130 n=264 k=700 dtype=f16 layout=nt bias=1 activation=gelu"),
        (T4, "gemm m=130 n=261 k=701 dtype=f64 layout=tn"),
        (T4, "gemm m=130 n=261 k=701 dtype=e4m3 layout=tn scale=block batch=2"),
        (A100, "grouped_gemm groups=5 m=301 n=130 k=270 dtype=e5m2 scale=block"),
        (A100, "gemm m=130 n=261 k=701 dtype=e4m3 layout=nt scale=row"),
    ],
    ids=lambda value: getattr(value, "model", None),
)
def test_the_kernels_of_older_gpus_are_right_on_this_one(older, words):
    problem = problem_from([words])
    for family in catalog.fitting(problem, older):
        assert_correct(AsIf(family, older), problem, sample_configs(family, problem, older, 2))
