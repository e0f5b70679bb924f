import pytest

from tests.support.intel import ARC, MAX, MODEST, WIDE_CPU, AsIf, compile_with_ocloc
from tests.support.kernels import assert_correct, local_device, sample_configs
from tilewright.kernels.catalog import fitting
from tilewright.kernels.gemm.problem import Gemm
from tilewright.kernels.gemm.sycl.packed import PackedGemm
from tilewright.kernels.gemm.sycl.staged import TiledGemm, XmxGemm

PACKED, TILED, XMX = PackedGemm(), TiledGemm(), XmxGemm()


def awkward(layout, dtype="f32", **options):
    """Ragged on every side, batched, and with gaps between the rows."""
    return Gemm(m=67, n=83, k=269, batch=2, lda=275, ldb=271, ldc=90, layout=layout, dtype=dtype, **options)


def test_packed_passes_all_checks():
    problem = Gemm(m=150, n=150, k=150)
    assert_correct(PACKED, problem, [PACKED.safe(problem, local_device("sycl").device)])


def test_packed_passes_all_checks_transposed_in_many_blocks():
    assert_correct(PACKED, awkward("tt", "f16"), [{"MR": 4, "NV": 3, "MC": 64, "NC": 32, "KC": 128}])


@pytest.mark.parametrize(
    "problem", [awkward("nn", "bf16"), awkward("nt", "f64"), awkward("tn", compute="tf32")], ids=str
)
def test_packed_is_right_in_other_configs(problem):
    assert_correct(PACKED, problem, sample_configs(PACKED, problem, local_device("sycl").device, 3), full=False)


@pytest.mark.parametrize("problem", [awkward("tt"), awkward("nn", "bf16")], ids=str)
def test_packed_is_right_with_the_tiles_of_a_wider_cpu(problem):
    configs = [PACKED.safe(problem, WIDE_CPU), {"MR": 14, "NV": 2, "MC": 32, "NC": 64, "KC": 128}]
    assert_correct(AsIf(PACKED, WIDE_CPU), problem, configs, full=False)


@pytest.mark.parametrize(
    ("family", "gpu", "problem"),
    [
        (TILED, MODEST, awkward("nn")),
        (TILED, MODEST, awkward("nt", "f64")),
        (TILED, ARC, awkward("tn", "bf16")),
        (TILED, MAX, awkward("tt", "f16")),
        (XMX, MAX, awkward("nn", "f16")),
        (XMX, MAX, awkward("tt", compute="f16")),
        (XMX, ARC, awkward("nt", "bf16")),
        (XMX, ARC, awkward("tn", "f16")),
    ],
    ids=lambda value: getattr(value, "name", None) or str(value),
)
def test_gpu_families_are_right_on_the_cpu(family, gpu, problem):
    assert_correct(AsIf(family, gpu), problem, sample_configs(family, problem, gpu, 2), full=False)


@pytest.mark.parametrize(("gpu", "dtype"), [(MAX, "bf16"), (ARC, "f16")], ids=["pvc", "dg2"])
def test_xmx_compiles_to_the_matrix_instruction(gpu, dtype, tmp_path):
    problem = awkward("nn", dtype)
    assert "dpas" in compile_with_ocloc(XMX, problem, XMX.safe(problem, gpu), gpu, tmp_path)


@pytest.mark.parametrize(
    ("device", "problem", "names"),
    [
        (WIDE_CPU, awkward("nn", "f16"), {"gemm_packed"}),
        (MODEST, awkward("nn", "f16"), {"gemm_tiled"}),
        (MAX, awkward("nn", "f16"), {"gemm_tiled", "gemm_xmx"}),
        (MAX, awkward("nn", compute="f16"), {"gemm_tiled", "gemm_xmx"}),
        (MAX, awkward("nn", compute="tf32"), {"gemm_tiled"}),
        (MAX, awkward("nn", "f64"), {"gemm_tiled"}),
    ],
)
def test_families_are_offered_where_they_can_run(device, problem, names):
    families = fitting(problem, device)
    assert {family.name for family in families} == names
    assert all(family.legal(problem, family.safe(problem, device), device) for family in families)
