import importlib.util

import pytest


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        if not importlib.util.find_spec("cupy"):
            pytest.skip("no cuda device")
        from tests.support.kernels import local_device

        local_device("cuda")
