import logging
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import tilewright
from tests.cli.commands import Shell
from tests.support.kernels import local_device
from tilewright import InvalidInput
from tilewright.kernels import catalog
from tilewright.runners.runtime import binding
from tilewright.runners.runtime.arrays import Layout

draw = np.random.default_rng(0).standard_normal


@pytest.fixture(autouse=True)
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path))
    monkeypatch.delenv("TILEWRIGHT_SERVER", raising=False)


def layouts(**arrays):
    return {name: Layout.of_bytes(array, None) for name, array in arrays.items()}


def zeros(*shape):
    return np.zeros(shape, "float32")


@pytest.mark.parametrize(
    ("a", "b", "key", "in_place"),
    [
        (zeros(3, 5), zeros(5, 7), "m=3 n=7 k=5", (True, True)),
        (zeros(1, 5), zeros(7, 5).T, "m=1 n=7 k=5 layout=nt", (True, True)),
        (zeros(5, 3).T, zeros(5, 9)[:, :7], "m=3 n=7 k=5 layout=tn ldb=9", (True, True)),
        (zeros(2, 3, 5), zeros(7, 5).T, "m=6 n=7 k=5 layout=nt", (True, True)),
        (zeros(2, 4, 5)[:, -1:], zeros(5, 7), "m=2 n=7 k=5 lda=20", (True, True)),
        (zeros(2, 4, 5)[:, :3], zeros(5, 7), "m=6 n=7 k=5", (False, True)),
        (zeros(2, 3, 5), zeros(2, 7, 5).mT, "m=3 n=7 k=5 layout=nt batch=2", (True, True)),
        (zeros(3, 10)[:, ::2], zeros(5, 7)[::-1], "m=3 n=7 k=5", (False, False)),
    ],
)
def test_strides_decide_a_gemms_layout(a, b, key, in_place):
    bound = binding.gemm(layouts(a=a, b=b), None)
    assert (bound.problem.key, bound.in_place) == (f"gemm {key} dtype=f32", in_place)
    assert bound.operands[-1].shape == (a @ b).shape


def test_attention_takes_the_layout_that_copies_least():
    q, k = zeros(2, 4, 3, 8), zeros(2, 50, 2, 8).swapaxes(1, 2)
    bound = binding.attention(layouts(q=q, k=k, v=k), True, 0.0, 0.0)
    assert (bound.problem.layout, bound.problem.kv_heads, bound.in_place) == ("bshd", 2, (False, True, True))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: tilewright.gemm(zeros(3, 5), zeros(6, 7)), r"not a \[3, 5\], b \[6, 7\]"),
        (lambda: tilewright.gemm(zeros(3, 5), np.zeros((5, 7))), "b must be f32"),
        (lambda: tilewright.gemm(zeros(0, 5), zeros(5, 7)), "m=0"),
        (lambda: tilewright.gemm([[1.0]], zeros(1, 1)), "not list"),
        (lambda: tilewright.dot(np.arange(3), np.arange(3)), "dtype=i"),
        (lambda: tilewright.attention(*[zeros(1, 1, 2, 4)] * 3, mask=zeros(2, 3)), r"mask must be f32 \[2, 2\]"),
    ],
)
def test_bad_arrays_are_named(call, cause):
    with pytest.raises(InvalidInput, match=cause):
        call()


def test_with_nothing_tuned_a_safe_config_runs(caplog):
    a, b, x = draw((2, 9, 40))[:, :7], draw((19, 33)).T, draw(1000)
    with caplog.at_level(logging.WARNING):
        np.testing.assert_allclose(tilewright.gemm(a[..., :33], b), a[..., :33] @ b, atol=1e-12)
    assert "tilewright tune gemm m=14 n=19 k=33" in caplog.text
    assert tilewright.dot(x[::2], x[:500][::-1]) == pytest.approx(x[::2] @ x[:500][::-1])
    q, k, v = (draw((1, heads, 5, 16)).astype("float32") for heads in (4, 2, 2))
    weights = np.exp(q @ k.repeat(2, 1).mT / 4) * np.tri(5)
    expected = weights / weights.sum(-1, keepdims=True) @ v.repeat(2, 1)
    np.testing.assert_allclose(tilewright.attention(q, k, v, causal=True), expected, atol=1e-5)


def test_a_config_that_fails_its_first_check_is_not_run(monkeypatch, caplog):
    x, device = np.ones(777, "float32"), local_device("sycl").device
    problem = catalog.parse_problem({"op": "dot", "n": len(x)})
    (family,) = catalog.fitting(problem, device)
    safe, launches = family.safe(problem, device), family.launches
    short = {**safe, "GROUPS_PER_UNIT": safe["GROUPS_PER_UNIT"] + 1}
    served = SimpleNamespace(kernel=family.name, kernel_digest=family.digest, config=short, verified=False)
    monkeypatch.setattr("tilewright._choices._look_up", lambda _: served)
    monkeypatch.setattr(
        family, "launches", lambda p, config, d: launches(p.resized({"n": 700}) if config == short else p, config, d)
    )
    assert tilewright.dot(x, x) == 777
    assert "did not pass: wrong in float64 reference" in caplog.text


def test_a_far_neighbours_config_gives_way_to_a_safe_one_that_suits_the_shape(monkeypatch, caplog):
    device, packed = local_device("sycl").device, catalog.named("gemm", "gemm_packed")
    prefill = packed.safe(catalog.parse_problem({"op": "gemm", "m": 512, "n": 1024, "k": 1024}), device)
    served = SimpleNamespace(kernel=packed.name, kernel_digest=packed.digest, config=prefill, verified=False)
    monkeypatch.setattr("tilewright._choices._look_up", lambda _: served)
    weight = np.ones((1024, 1024), "float32")
    with caplog.at_level(logging.INFO, "tilewright"):
        assert all((tilewright.gemm(weight[:rows], weight) == 1024).all() for rows in (1, 200))
    assert re.findall(r"m=(\d+) .* runs (\w+)", caplog.text) == [("1", "gemm_streamed"), ("200", "gemm_packed")]


PROGRAM = """
import logging, numpy, tilewright
from tilewright.runners.direct.site import Site
logging.basicConfig(level=logging.INFO)
check = Site.check
Site.check = lambda site, problem, *more: (print("checked", problem), check(site, problem, *more))
print([float(tilewright.dot(*[numpy.ones(n, "float32")] * 2)) for n in (4096, 4000)])
"""


def test_a_borrowed_config_is_checked_once_and_outlives_the_service(tmp_path, monkeypatch):
    with Shell(tmp_path) as shell:
        (job,) = shell.run("tune", "dot", "n=4096", "--trials", "3", "--check-only", "--json").json
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path / "home"))
    with Shell(tmp_path) as shell:
        _, stopped = shell.serve()
    for server, checks in (("", "checked dot n=4000 dtype=f32\n"), (stopped, "")):
        monkeypatch.setenv("TILEWRIGHT_SERVER", server)
        ran = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True)
        assert ran.stdout == f"{checks}[4096.0, 4000.0]\n"
        assert f"dot n=4096 dtype=f32 runs {job['best']['kernel']} {job['best']['config']}" in ran.stderr
        assert ("cannot reach" in ran.stderr, "safe one" in ran.stderr) == (bool(server), False)
