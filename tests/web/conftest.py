import pytest

from tests.service.harness import serving


@pytest.fixture(scope="module")
def shared_service(tmp_path_factory):
    with serving(f"sqlite:///{tmp_path_factory.mktemp('web') / 'tilewright.db'}", lease_s=600) as service:
        yield service


@pytest.fixture
def service(shared_service):
    shared_service.clear()
    return shared_service
