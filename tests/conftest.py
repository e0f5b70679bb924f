import pytest

from tests.support.kernels import local_device, shared_worker


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        local_device("cuda")


@pytest.fixture(params=["sycl", pytest.param("cuda", marks=pytest.mark.gpu)])
def worker(request):
    """Tests that take it run on both back ends."""
    return shared_worker(request.param)
