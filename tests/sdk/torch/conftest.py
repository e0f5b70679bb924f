import pytest


@pytest.fixture(autouse=True)
def no_decisions():
    pytest.importorskip("torch")
    from tilewright.torch import _modules

    _modules.forget()
    _modules.report(reset=True)
