import pytest

from tests.support.tuning import Tuning
from tests.zoo import serving, specimens

FAULTY, UNUSUAL = specimens.FAULTY + serving.FAULTY, specimens.UNUSUAL + serving.UNUSUAL


@pytest.mark.parametrize("specimen", FAULTY, ids=lambda specimen: specimen.name)
def test_a_faulty_kernel_never_wins(worker, specimen):
    timeout_s = 1 if specimen.verdict == "timeout" else None
    tuning = Tuning(worker, specimen.problem, kernel=specimen.spec(worker.device.language), kernel_timeout_s=timeout_s)
    last = tuning.trials[-1]
    assert tuning.outcome.state == "done"
    assert tuning.winner is None
    assert (last.failure.check if last.status == "wrong" else last.status) in specimen.verdict.split("|"), last.failure
    if last.status == "wrong":
        assert last.failure.problem.startswith(specimen.problem.op)


@pytest.mark.parametrize("specimen", UNUSUAL, ids=lambda specimen: specimen.name)
def test_a_correct_kernel_passes_however_odd(worker, specimen):
    tuning = Tuning(worker, specimen.problem, kernel=specimen.spec(worker.device.language), check_only=True)
    assert tuning.winner, tuning.trials[-1].failure
    other_sizes = next(check for check in tuning.winner.checks if check.endswith("other sizes"))
    assert int(other_sizes.split()[0]) >= 8
