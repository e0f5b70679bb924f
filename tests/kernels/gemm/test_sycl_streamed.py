import math

import pytest

from tests.support.intel import MAX, WIDE_CPU, AsIf
from tests.support.kernels import assert_correct, local_device, sample_configs
from tilewright.kernels.catalog import fitting
from tilewright.kernels.gemm.problem import Gemm
from tilewright.kernels.gemm.sycl.streamed import StreamedGemm
from tilewright.runners.candidate import Candidate
from tilewright.runners.search import STRATEGIES, SearchSpace
from tilewright.runners.worker.probes import Prober

STREAMED = StreamedGemm()
ONE_CORE = WIDE_CPU.model_copy(update={"compute_units": 1, "vector_bytes": 32})
IN_MANY_PARTS = {"NC": 64, "KC": 128, "SPLITS": 3}


def awkward(m, n, layout, dtype="f32"):
    """Ragged on every side, batched, and with gaps between the rows."""
    return Gemm(m=m, n=n, k=541, batch=2, lda=547, ldb=543, ldc=n + 3, layout=layout, dtype=dtype)


def safe_here(problem):
    return STREAMED.safe(problem, local_device("sycl").device)


def first_trial(problem, device):
    fields = [SearchSpace.of(family, problem, device, 0) for family in fitting(problem, device)]
    return STRATEGIES["guided"](fields, 0).ask()


@pytest.mark.parametrize("layout", ["nn", "nt"])
def test_passes_all_checks_with_k_split(layout):
    problem = Gemm(m=3, n=150, k=700, layout=layout)
    assert_correct(STREAMED, problem, [safe_here(problem) | IN_MANY_PARTS])


@pytest.mark.parametrize(
    "problem",
    [
        *(awkward(m, n, layout) for layout in ("nn", "nt", "tn", "tt") for m, n in ((11, 149), (149, 11))),
        awkward(1, 149, "nn", "bf16"),
        awkward(149, 2, "nn", "f16"),
        awkward(19, 5, "tn", "f64"),
        Gemm(m=1, n=1, k=1000),
        Gemm(m=41, n=37, k=1031, layout="tn"),
    ],
    ids=str,
)
def test_is_right_whole_and_in_parts(problem):
    safe = safe_here(problem)
    assert_correct(STREAMED, problem, [safe | {"SPLITS": 1}, safe | IN_MANY_PARTS], full=False)


@pytest.mark.parametrize("problem", [awkward(17, 149, "nn", "f16"), awkward(5, 149, "nt", "f64")], ids=str)
def test_is_right_with_the_tiles_of_a_wider_cpu(problem):
    assert_correct(AsIf(STREAMED, WIDE_CPU), problem, sample_configs(STREAMED, problem, WIDE_CPU, 2), full=False)


@pytest.mark.parametrize(
    ("device", "m", "n", "k", "layout", "name"),
    [
        (ONE_CORE, 1, 4096, 4096, "nt", "gemm_streamed"),
        (ONE_CORE, 16, 4096, 4096, "nn", "gemm_streamed"),
        (ONE_CORE, 7680, 1, 2560, "tn", "gemm_streamed"),
        (ONE_CORE, 4096, 16, 4096, "nn", "gemm_streamed"),
        (ONE_CORE, 4, 5, 500_000, "tn", "gemm_streamed"),
        (ONE_CORE, 4096, 16, 16, "nn", "gemm_packed"),
        (ONE_CORE, 256, 256, 4096, "nn", "gemm_packed"),
        (WIDE_CPU, 64, 64, 500_000, "nn", "gemm_streamed"),
    ],
    ids=lambda value: getattr(value, "compute_units", value),
)
def test_the_first_trial_is_of_the_faster_family(device, m, n, k, layout, name):
    assert first_trial(Gemm(m=m, n=n, k=k, layout=layout), device).space.name == name


def test_k_is_split_only_where_cores_would_idle():
    problem = Gemm(m=8, n=8, k=500_000)
    work, _merge = STREAMED.launches(problem, STREAMED.safe(problem, WIDE_CPU), WIDE_CPU).launches
    assert work.groups == (WIDE_CPU.compute_units,)
    assert STREAMED.safe(problem, ONE_CORE)["SPLITS"] == 1
    assert STREAMED.safe(Gemm(m=8, n=8, k=500_000, batch=56), WIDE_CPU)["SPLITS"] == 1


@pytest.mark.parametrize("device", [ONE_CORE, WIDE_CPU], ids=["narrow", "wide"])
@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 1), (32, 2**24, 3), (2**20, 2, 64), (256, 256, 2**22)])
def test_the_safe_config_is_legal_and_needs_little_memory(device, m, n, k):
    problem = Gemm(m=m, n=n, k=k, dtype="f64")
    safe = STREAMED.safe(problem, device)
    assert STREAMED.legal(problem, safe, device)
    assert 0 < STREAMED.cost_us(problem, safe, device) < math.inf
    assert sum(each.size_bytes for each in STREAMED.launches(problem, safe, device).scratch) < 2**28


@pytest.mark.parametrize("change", [{"MR": 8, "NV": 4}, {"KC": 0}, {"NC": -64}, {"PREFETCH": 2**40}, {"SPLITS": 256}])
def test_configs_that_cannot_work_are_illegal(change):
    problem = Gemm(m=32, n=2**16, k=4096)
    assert not STREAMED.legal(problem, STREAMED.safe(problem, ONE_CORE) | change, ONE_CORE)


def test_is_offered_only_for_thin_or_small_results_on_cpus():
    assert STREAMED.unfit(Gemm(m=1, n=4096, k=4096), MAX) == "is for CPUs"
    assert "up to 32" in STREAMED.unfit(Gemm(m=33, n=4096, k=4096), ONE_CORE)
    assert "up to 32" in STREAMED.unfit(Gemm(m=64, n=64, k=64), ONE_CORE)


@pytest.mark.parametrize("layout", ["nn", "nt", "tn", "tt"])
@pytest.mark.parametrize(("m", "n"), [(4, 5), (1, 100_000), (100_000, 16), (200, 100)])
def test_probes_stay_small_when_they_are_bent_to_fit(m, n, layout):
    problem = Gemm(m=m, n=n, k=500_000, layout=layout)
    probes = Prober(Candidate(STREAMED, STREAMED.safe(problem, ONE_CORE)), problem, ONE_CORE).probes()
    assert len(probes) >= 10
    large = [probe.problem for probe in probes if probe.problem.span_bytes >= 2**24]
    assert all(each.k > problem.k and each.span_bytes < 2**25 for each in large)  # the one probe past the tuned k
    assert len(large) <= 1
