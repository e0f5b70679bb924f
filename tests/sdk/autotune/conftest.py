"""Tests that take `device` run in Triton's interpreter, and again on a GPU."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    pytest.importorskip("torch")
    pytest.importorskip("triton")
    from tilewright.runners.process import idle

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_INTERPRET", str(int(request.param == "cpu")))
        yield request.param
        idle.close_all()


@pytest.fixture
def kernels(device):
    """The kernels, defined anew, since `triton.jit` decides then whether they are interpreted."""
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("kernels.py"))))


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path))
    monkeypatch.delenv("TILEWRIGHT_SERVER", raising=False)
    return tmp_path
