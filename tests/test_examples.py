from pathlib import Path

import pytest

from tests.support.kernels import H100, compile_cuda, shared_worker
from tests.support.tuning import Tuning
from tilewright.cli.words import problem_from
from tilewright.kernels.user_family import UserFamily
from tilewright.kernels.user_spec import KernelSpec

EXAMPLES = Path(__file__).parents[1] / "examples"


def documented(name):
    """The kernel, and the problem in the command on its file's first line."""
    path = EXAMPLES / f"{name}.toml"
    typed = path.read_text().partition("tune ")[2].partition(" --kernel")[0]
    return KernelSpec.read(path), problem_from([typed])


@pytest.mark.parametrize(
    ("name", "backend"), [("tiled_gemm", "sycl"), pytest.param("shared_gemm", "cuda", marks=pytest.mark.gpu)]
)
def test_the_gemm_examples_are_right(name, backend):
    spec, problem = documented(name)
    tuning = Tuning(shared_worker(backend), problem, kernel=spec, budget={"trials": 3}, check_only=True)
    assert [trial.status for trial in tuning.trials] == ["ok"] * 4
    assert tuning.winner.kernel == name


def test_a_users_kernel_finds_the_toolkits_headers():
    spec, problem = documented("shared_gemm")
    assert compile_cuda(UserFamily(spec, problem), problem, {"TILE": 32, "DEPTH": 8, "ROWS": 4}, H100).cubin


def test_the_hasty_dot_is_right_where_it_is_tuned_and_still_loses():
    spec, problem = documented("hasty_dot")
    tuning = Tuning(shared_worker("sycl"), problem, kernel=spec)
    assert [trial.status for trial in tuning.trials if trial.stage == "screen"] == ["ok"] * 4
    assert all(trial.config["HASTY"] == 0 for trial in (tuning.winner, *tuning.ties))
    assert all(trial.failure.problem == "dot n=1 dtype=f32" for trial in tuning.trials if trial.failure)
