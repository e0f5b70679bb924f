"""Ceilings are stored with the environment, and every result is given as a share of them."""

import pytest

from tests.service.harness import GPU, final
from tilewright.kernels.catalog import parse_problem
from tilewright.protocol.roofline import Ceilings

AXPY = parse_problem({"op": "elementwise", "expr": "axpy", "shape": "1000x100", "x": "::-1"})


def measuring(service, gb_s, **how):
    runner = service.runner(**how)
    ceilings = gb_s and Ceilings(read_gb_s=gb_s, traffic_gb_s=gb_s, tflop_s={"f32": 1})
    runner.identity = runner.identity.model_copy(update={"ceilings": ceilings})
    return runner


def test_a_result_has_its_rates_and_its_share(service):
    job = measuring(service, 20).tune(final(1, 100.0), problem=AXPY)
    assert (job.best.roofline.gb_s, job.best.roofline.share) == (12, pytest.approx(0.6))
    query = "op=elementwise&expr=y=2.5*x%2By&shape=1000x100&x=::-1"
    assert service.http.get(f"/api/v1/best?{query}").json()["roofline"] == job.best.roofline.model_dump()
    assert service.api.best(AXPY).roofline == job.best.roofline


def test_an_environment_keeps_the_highest_that_was_measured_in_it(service):
    for gb_s, driver, stored in ((20, "1.0", 20), (None, "1.0", 20), (15, "1.0", 20), (25, "1.0", 25), (9, "2.0", 9)):
        measuring(service, gb_s, driver=driver).claim()
        assert service.api.devices()[0].ceilings.read_gb_s == stored


@pytest.mark.parametrize(("capability", "types"), [(90, 4), (100, 2), (103, 2), (120, 4)])
def test_what_mma_sync_reaches_is_no_ceiling_where_the_peak_takes_tcgen05(service, capability, types):
    runner = service.runner(GPU.model_copy(update={"capability": capability}))
    rates = {"f32": 70, "f64": 36, "bf16": 550, "tf32": 275}  # as a runner of release 0.1 brings them
    ceilings = Ceilings(read_gb_s=7000, traffic_gb_s=7000, tflop_s=rates)
    runner.identity = runner.identity.model_copy(update={"ceilings": ceilings})
    job = runner.tune(
        final(1, 100.0), problem=parse_problem({"op": "gemm", "m": 64, "n": 64, "k": 64, "dtype": "bf16"})
    )
    assert list(service.api.devices()[0].ceilings.tflop_s) == list(rates)[:types]
    assert (job.best.roofline.share is None) == (types == 2)
