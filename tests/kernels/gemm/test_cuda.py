"""The CUDA families without a GPU: what they claim, what they plan, and that it compiles."""

import math
import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.support.kernels import A100, ADA, H100, compile_cuda, sample_configs
from tilewright.kernels.gemm.cuda import FAMILIES, FMA, MMA, SKINNY, WGMMA
from tilewright.kernels.gemm.cuda.extra_launches import Matrix
from tilewright.kernels.gemm.cuda.hopper_cost import Estimate
from tilewright.kernels.gemm.cuda.hopper_tma import TmaOperand
from tilewright.kernels.gemm.problem import Gemm
from tilewright.kernels.plan import Pointer, Scalar, TensorMap
from tilewright.kernels.space import ConfigSpace

TYPES = [("f16", "f16"), ("bf16", "bf16"), ("f32", "f32"), ("f32", "tf32"), ("f32", "f16"), ("f64", "f64")]


def gemm(m, n, k, dtype="bf16", layout="nt", **more):
    return Gemm(m=m, n=n, k=k, dtype=dtype, layout=layout, **more)


def name_of(value):
    return getattr(value, "model", None) or getattr(value, "name", None) or str(value)


def ranked(family, problem):
    configs = ConfigSpace(family.params(problem, H100), lambda config: family.legal(problem, config, H100)).configs()
    return sorted(configs, key=lambda config: family.cost_us(problem, config, H100))


@st.composite
def problems(draw):
    sizes = st.one_of(st.integers(1, 300), st.integers(1, 20_000), st.sampled_from([1, 8, 4096, 500_000, 2**31 - 1]))
    m, n, k, batch = draw(sizes), draw(sizes), draw(sizes), draw(st.sampled_from([1, 1, 3, 70_000]))
    assume(8 * batch * (m * n + (m + n) * k) < 2**37)
    dtype, compute = draw(st.sampled_from(TYPES))
    dense = gemm(m, n, k, dtype, draw(st.sampled_from(["nn", "nt", "tn", "tt"])), compute=compute, batch=batch)
    padding = st.sampled_from([0, 0, 1, 8])
    padded = {name: min(2**31 - 1, getattr(dense, name) + draw(padding)) for name in ("lda", "ldb", "ldc")}
    return Gemm(**dense.model_dump() | padded)


def assert_launchable(plan, device):
    buffers = {"a", "b", "c", *(scratch.name for scratch in plan.scratch)}
    assert not plan.launches[0].overlaps
    for launch in plan.launches:
        assert 1 <= launch.groups[0] < 2**31
        assert all(1 <= side < 2**16 for side in launch.groups[1:])
        assert math.prod(launch.group) <= device.max_group_size
        assert launch.shared_bytes <= device.shared_bytes
        assert device.capability >= 90 or not launch.overlaps
        for argument in launch.args:
            if isinstance(argument, Scalar):
                assert argument.type == "i64" or -(2**31) <= argument.value < 2**31
            else:
                assert isinstance(argument, Pointer | TensorMap)
                assert argument.buffer in buffers


@settings(max_examples=300, derandomize=True, deadline=None)
@given(problems(), st.sampled_from([H100, A100, ADA]))
def test_every_problem_has_a_safe_config(problem, device):
    fitting = [family for family in FAMILIES if family.unfit(problem, device) is None]
    assert fitting
    for family in fitting:
        safe, params = family.safe(problem, device), family.params(problem, device)
        assert family.legal(problem, safe, device)
        assert safe.keys() == params.keys()
        assert all(safe[name] in values for name, values in params.items())
        assert math.prod(map(len, params.values())) <= 20_000
        assert_launchable(family.launches(problem, safe, device), device)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(problems(), st.sampled_from([H100, A100, ADA]), st.randoms(use_true_random=True))
def test_legal_configs_stay_within_the_device(problem, device, generator):
    for family in FAMILIES:
        if family.unfit(problem, device) is None:
            params = family.params(problem, device)
            for _ in range(20):
                config = {name: generator.choice(values) for name, values in params.items()}
                if family.legal(problem, config, device):
                    assert_launchable(family.launches(problem, config, device), device)
                    assert 0 < family.cost_us(problem, config, device) < math.inf


@pytest.mark.parametrize(
    ("problem", "entries"),
    [
        (gemm(512, 512, 512), ["gemm"]),
        (gemm(35, 8457, 4096), ["gemm"]),
        (gemm(512, 512, 511, lda=512), ["repack", "gemm"]),
        (gemm(4095, 4097, 4099), ["repack", "repack", "gemm"]),
        (gemm(512, 512, 512, "f32", compute="f16"), ["repack", "repack", "gemm"]),
        (gemm(512, 512, 512, "f32", "nt", compute="tf32"), ["gemm"]),
        (gemm(512, 512, 511, "f32", "nn", compute="tf32"), ["repack", "transpose", "gemm"]),
        (gemm(8, 64, 500_000), ["gemm", "reduce_split_k"]),
    ],
    ids=str,
)
def test_extra_launches_come_only_where_needed(problem, entries):
    plan = WGMMA.launches(problem, WGMMA.safe(problem, H100), H100)
    assert [launch.entry for launch in plan.launches] == entries


@pytest.mark.parametrize(("n", "ldc", "by_tma"), [(4096, 4096, True), (4095, 4096, False), (4096, 4100, False)])
def test_tma_stores_only_rows_of_whole_vectors(n, ldc, by_tma):
    problem = gemm(4096, n, 4096, ldc=ldc)
    (launch,) = WGMMA.launches(problem, WGMMA.safe(problem, H100) | {"EPILOGUE": 1}, H100).launches
    assert any(isinstance(argument, TensorMap) and argument.buffer == "c" for argument in launch.args) == by_tma


@pytest.mark.parametrize(
    ("family", "problem", "device"),
    [
        (WGMMA, gemm(4096, 4096, 4096), H100),
        (WGMMA, gemm(64, 8192, 4096, bias=1, residual=1), H100),
        (WGMMA, gemm(2000, 3000, 999, "f16", "nn"), H100),
        (WGMMA, gemm(256, 4096, 4096, "bf16", "tn"), H100),
        (WGMMA, gemm(16, 4096, 4096, "f16", "tt"), H100),
        (WGMMA, gemm(64, 512, 50_000, "f32", compute="f16"), H100),
        (WGMMA, gemm(999, 999, 999, "f32", "tn", compute="tf32"), H100),
        (MMA, gemm(999, 999, 999, "bf16", "nn"), A100),
        (MMA, gemm(100, 100, 9999, "f16", "tt"), ADA),
        (MMA, gemm(999, 999, 999, "f32", "tn", compute="tf32"), A100),
        (MMA, gemm(999, 999, 999, "f32", "nt", compute="f16"), ADA),
        (MMA, gemm(999, 999, 999, "f64", "nn"), A100),
        (MMA, gemm(100, 100, 9999, "f64", "nt"), H100),
        (FMA, gemm(999, 999, 999, "f32", "nn"), H100),
        (FMA, gemm(100, 100, 9999, "f32", "tt"), A100),
        (FMA, gemm(30, 999, 999, "f32", "nt"), ADA),
        (SKINNY, gemm(1, 4096, 4096), H100),
        (SKINNY, gemm(16, 4096, 4096, "f16"), A100),
        (SKINNY, gemm(7, 4096, 4096), ADA),
    ],
    ids=name_of,
)
def test_samples_compile(family, problem, device):
    for config in sample_configs(family, problem, device, 4 if family is WGMMA else 2):
        log = compile_cuda(family, problem, config, device).log
        assert not re.search(r"warning|C75\d\d", log), config  # such as serialised wgmma, or an ignored setmaxnreg


@pytest.mark.parametrize("problem", [gemm(4096, 4096, 4096), gemm(256, 6144, 4096), gemm(16, 4096, 4096)], ids=str)
def test_the_best_estimates_keep_their_sums_in_registers(problem):
    for config in ranked(WGMMA, problem)[:2]:
        assert set(re.findall(r"(\d+) bytes stack frame", compile_cuda(WGMMA, problem, config, H100).log)) == {"0"}


@pytest.mark.parametrize(
    ("problem", "fastest"),
    [
        (gemm(1024, 1024, 1024), {"TILE_M": 64, "TILE_N": 128, "EPILOGUE": 3, "CLUSTER_M": 1}),
        (gemm(4096, 4096, 4096), {"TILE_M": 128, "TILE_N": 256, "EPILOGUE": 2, "CLUSTER_M": 2, "CLUSTER_N": 1}),
        (gemm(8192, 8192, 8192), {"TILE_M": 256, "TILE_N": 200, "EPILOGUE": 1, "STREAM_K": 0}),
        (gemm(16, 4096, 4096), {"SWAP": 1, "TILE_M": 64, "TILE_N": 16, "TILE_K": 128, "SPLIT": 2}),
        (gemm(64, 6144, 4096), {"SWAP": 0, "TILE_M": 64, "TILE_N": 48, "TILE_K": 128}),
        (gemm(256, 4096, 14336), {"SWAP": 0, "TILE_M": 64, "TILE_N": 128, "TILE_K": 64, "SPLIT": 1}),
        (gemm(256, 28672, 4096), {"SWAP": 0, "TILE_M": 128, "TILE_N": 224, "STREAM": 2}),
    ],
    ids=str,
)
def test_the_estimate_puts_what_won_on_an_h100_early(problem, fastest):
    assert any(fastest.items() <= config.items() for config in ranked(WGMMA, problem)[:20])


@pytest.mark.parametrize(
    ("family", "problem", "slow", "fast"),
    [
        # Five columns of tiles each read B, which L2 is told to drop.
        (WGMMA, gemm(66, 21504, 4608), {"SWAP": 1, "TILE_N": 16, "CLUSTER_M": 2}, {"TILE_N": 176}),
        # A shared A gets 63 lines of zeros in every stage.
        (WGMMA, gemm(1, 8320, 3776), {"TILE_M": 64, "TILE_N": 32, "CLUSTER_N": 2}, {"TILE_M": 64, "TILE_N": 64}),
        (SKINNY, gemm(14, 27840, 2944), {"TILE_M": 8}, {"TILE_M": 16}),
    ],
)
def test_the_estimate_knows_of_reading_twice_and_of_zeros(family, problem, slow, fast):
    slow_us, fast_us = (family.cost_us(problem, {**family.safe(problem, H100), **each}, H100) for each in (slow, fast))
    assert slow_us > 1.3 * fast_us


@pytest.mark.parametrize(
    ("family", "problems"),
    [
        (WGMMA, [gemm(300, 4096, 14336), gemm(7, 4001, 4100, layout="tn"), gemm(3000, 4099, 1000, residual=1)]),
        (WGMMA, [gemm(30, 100, 50000), *(gemm(90, n, 512, activation="swiglu") for n in (4096, 4098))]),
        (WGMMA, [gemm(900, 4096, 4096, "e4m3", scale=scale) for scale in ("block", "row")]),
        (WGMMA, [gemm(200, 2000, 2000, "f32", layout, compute="tf32") for layout in ("nn", "tn")]),
        (SKINNY, [gemm(7, 4544, 5248), gemm(40, 4096, 4104, batch=3), gemm(16, 8192, 512, activation="swiglu")]),
    ],
)
def test_estimating_many_configs_at_once_gives_what_each_gets_alone_but_for_drift(family, problems, monkeypatch):
    configs = [config for problem in problems for config in sample_configs(family, problem, H100, 40)]
    estimator = family.estimator(configs, H100)
    problems = [*problems, *(each.resized({"m": each.m + 1, "k": each.k + 8}) for each in problems)]
    cautious = estimator(problems)
    assert cautious.tolist() == [pytest.approx(estimator([each])[0], rel=1e-5) for each in problems]
    monkeypatch.setattr(Estimate, "drift_us", lambda *_: 0)
    for problem, plain in zip(problems, estimator(problems), strict=True):
        alone = [family.cost_us(problem, c, H100) if family.legal(problem, c, H100) else math.inf for c in configs]
        assert list(plain) == pytest.approx(alone, rel=1e-5)
    assert (cautious >= estimator(problems)).all()


@pytest.mark.parametrize(
    ("sizes", "drifting", "steady"),
    [  # on an H100, the first of each pair took 1.55, 1.41 and 1.27 times as long as the second
        ((240, 3904, 15808), {"TILE_N": 128, "STREAM": 2}, {"SWAP": 1, "TILE_N": 128, "CLUSTER_N": 2}),
        ((514, 3584, 3712), {"TILE_N": 256}, {"TILE_N": 256, "BAND": 16}),
        ((288, 3328, 12480), {"TILE_N": 128}, {"SWAP": 1, "TILE_N": 144, "CLUSTER_N": 2}),
    ],
)
def test_an_untimed_choice_avoids_configs_that_need_their_blocks_to_stay_in_step(sizes, drifting, steady):
    problem = gemm(*sizes)
    configs = [{**WGMMA.safe(problem, H100), "TILE_M": 64, "EPILOGUE": 3, **each} for each in (drifting, steady)]
    ((drifting_us, steady_us),) = WGMMA.estimator(configs, H100)([problem])
    assert WGMMA.cost_us(problem, configs[0], H100) < 1.01 * WGMMA.cost_us(problem, configs[1], H100)
    assert drifting_us > 1.05 * steady_us


@pytest.mark.parametrize(("family", "sizes"), [(WGMMA, (800_000,) * 3), (SKINNY, (64, 900, 2**31 - 8))])
def test_the_largest_problems_get_finite_estimates(family, sizes):
    configs = sample_configs(family, gemm(16, 4096, 4096), H100, 40)
    assert (family.estimator(configs, H100)([gemm(*sizes)] * 2) < math.inf).all()


@pytest.mark.parametrize(
    ("family", "problem", "slow", "fast"),
    [
        # On an H100, 18.6 against 16.2 µs: 464 blocks need a second wave where an SM holds three.
        (SKINNY, gemm(6, 3712, 4416), {"TILE_M": 16, "TILE_N": 8}, {"TILE_M": 8, "TILE_N": 8}),
        # 79 against 51 µs: blocks in clusters are scattered, and each asks L2 for its own Y.
        (WGMMA, gemm(256, 4096, 14336), {"TILE_M": 64, "CLUSTER_N": 2}, {"TILE_M": 64}),
    ],
)
def test_the_estimate_knows_of_a_thin_last_wave_and_of_requests_that_blocks_share(family, problem, slow, fast):
    slow_us, fast_us = (family.cost_us(problem, {**family.safe(problem, H100), **each}, H100) for each in (slow, fast))
    assert slow_us > 1.1 * fast_us


STREAM_K = {"TILE_N": 256, "CLUSTER_M": 2, "EPILOGUE": 2, "STREAM_K": 1}


def test_stream_k_uses_every_sm_and_keeps_the_products_overlapped():
    problem = gemm(2304, 4096, 4096)
    config = WGMMA.safe(problem, H100) | STREAM_K
    plan, plain = (WGMMA.launches(problem, config | {"STREAM_K": each}, H100) for each in (1, 0))
    assert (plan.launches[0].groups[0], plain.launches[0].groups[0]) == (132, 96)
    assert [(each.size_bytes, each.counter) for each in plan.scratch] == [(132 * 2**17, False), (132 * 8 * 4, True)]
    assert not re.search(r"warning|C75\d\d", compile_cuda(WGMMA, problem, config, H100).log)


@pytest.mark.parametrize(("m", "pays"), [(2304, True), (2048, False)])
def test_the_estimate_prefers_stream_k_only_for_a_short_last_wave(m, pays):
    problem = gemm(m, 4096, 4096)
    config = WGMMA.safe(problem, H100) | STREAM_K
    assert (WGMMA.cost_us(problem, config, H100) < WGMMA.cost_us(problem, config | {"STREAM_K": 0}, H100)) == pays


@pytest.mark.parametrize(
    ("problem", "rows"),
    [
        (gemm(16, 4096, 4096), (16, 4096)),
        (gemm(16, 28672, 4096), (16, 6144)),
        (gemm(8192, 8192, 8192), (1024, 2176)),
        (gemm(16, 4096, 4096, layout="nn"), (16, 0)),
        (gemm(16, 4096, 248), (0, 0)),
    ],
    ids=str,
)
def test_only_rows_of_the_first_wave_are_prefetched(problem, rows):
    (launch,) = WGMMA.launches(problem, WGMMA.safe(problem, H100), H100).launches
    of_a, of_both = (argument.value for argument in launch.args[4:6])
    assert (of_a, of_both - of_a) == rows


@pytest.mark.parametrize(("changes", "lead"), [({}, 5), ({"STAGES": 2}, 1), ({"PINGPONG": 1}, 0), ({"TILE_M": 64}, 0)])
def test_a_consumer_leads_by_no_more_than_the_ring_holds(changes, lead):
    problem = gemm(4096, 4096, 4096)
    assert WGMMA.defines(problem, WGMMA.safe(problem, H100) | {"EPILOGUE": 1} | changes, H100)["LEAD"] == lead


@pytest.mark.parametrize(
    ("problem", "changes", "step_ns"),
    [
        (gemm(16, 6144, 4096), {"TILE_N": 48}, 492),  # 50.5 MB in 32 steps
        (gemm(16, 4096, 4096), {"TILE_N": 64, "SPLIT": 2}, 657),
        (gemm(16, 28672, 4096), {"TILE_N": 112, "EPILOGUE": 2}, 1147),  # two tiles for each block
        (gemm(16, 28672, 4096), {"TILE_N": 112}, 0),  # two waves of blocks
        (gemm(16, 6144, 4096), {"TILE_N": 48, "PACE": 1}, 10_000),
        (gemm(16, 6144, 4096), {"TILE_N": 48, "PACE": 0}, 0),
    ],
)
def test_a_paced_step_lasts_as_long_as_the_memory_takes_for_it(problem, changes, step_ns):
    config = WGMMA.safe(problem, H100) | {"TILE_M": 64, "TILE_K": 128, "EPILOGUE": 3, "PACE": 3200} | changes
    (launch,) = WGMMA.launches(problem, config, H100).launches
    assert launch.args[20] == Scalar(step_ns)
    assert WGMMA.build(problem, config, H100) == WGMMA.build(problem, config | {"PACE": 0}, H100)


@pytest.mark.parametrize(
    ("problem", "paces"),
    [(gemm(16, 4096, 4096), (0, 3200)), (gemm(16, 1024, 1024), (0,)), (gemm(256, 4096, 4096), (0,))],
    ids=str,
)
def test_a_pace_is_never_the_only_choice(problem, paces):
    assert WGMMA.params(problem, H100)["PACE"] == paces


@pytest.mark.parametrize(
    ("problem", "config", "blocks"),
    [
        (gemm(1, 6144, 4096), {"TILE_N": 2, "WARPS": 8, "DEPTH": 2}, 528),  # the first wave
        (gemm(1, 6144, 4096), {"TILE_N": 4, "WARPS": 8, "DEPTH": 2}, 288),  # 9 MiB
    ],
)
def test_only_the_first_skinny_blocks_prefetch(problem, config, blocks):
    config = {"TILE_M": 1, "PREFETCH": 1, **config}
    assert SKINNY.launches(problem, config, H100).launches[0].args[5] == Scalar(blocks)
    assert [SKINNY.defines(problem, config, device)["PREFETCH"] for device in (H100, A100)] == [True, False]


@pytest.mark.parametrize("changes", [{"BAND": 0}, {"PACE": -1}, {"LEAD": -1}, {"PREFETCH": -1}], ids=str)
def test_values_without_a_meaning_are_not_legal(changes):
    problem = gemm(512, 512, 512)
    assert not WGMMA.legal(problem, WGMMA.safe(problem, H100) | changes, H100)


def test_edge_tiles_move_back_and_short_factors_get_short_boxes():
    ragged, short = (TmaOperand(Matrix("a", "bf16", 1, rows, 64, 64), 128, 1, transposed=False) for rows in (1001, 35))
    assert (ragged.last_start, ragged.box, ragged.panel_bytes) == (880, (64, 128), 128 * 128)
    assert (short.last_start, short.box, short.panel_bytes) == (0, (64, 35), 35 * 128)
