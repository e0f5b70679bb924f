"""The stored winners that a lease carries."""

from tests.service.harness import GEMM, GPU, HUGE_DOT, final


def test_winners_come_nearest_first_each_once(service):
    here, elsewhere = service.runner(), service.runner(GPU)
    here.tune(final(1), problem=GEMM.resized({"m": 4096}))
    here.tune(final(2), problem=GEMM.resized({"m": 128}))
    here.tune(final(2), problem=GEMM.resized({"m": 8192}))
    elsewhere.tune(final(3), problem=GEMM)
    elsewhere.tune(final(4), problem=HUGE_DOT)
    service.submit()
    assert [(hint.kernel, hint.config["X"]) for hint in here.claim().hints] == [
        ("tiled", 2),
        ("tiled", 3),
        ("tiled", 1),
    ]


def test_a_first_job_has_none(service):
    runner = service.runner()
    service.submit()
    assert runner.claim().hints == []
