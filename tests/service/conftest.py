"""Every test of the service runs on SQLite and on PostgreSQL."""

import pytest

from tests.service.harness import serving
from tests.support.postgres import running_postgres


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def new_database(request, tmp_path_factory):
    """Makes an empty database, and gives its URL."""
    if request.param == "sqlite":
        return lambda: f"sqlite:///{tmp_path_factory.mktemp('database') / 'tilewright.db'}"
    return request.getfixturevalue("postgres").new_database


@pytest.fixture(scope="session")
def shared_service(new_database):
    with serving(new_database(), lease_s=600) as service:
        yield service


@pytest.fixture
def service(shared_service):
    """An empty service, whose leases outlast the test."""
    shared_service.clear()
    return shared_service
