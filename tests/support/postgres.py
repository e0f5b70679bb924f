"""A throwaway PostgreSQL server for tests, which skip without one. Under CI they fail instead."""

import importlib.util
import os

import pytest


def running_postgres(**how):
    lacking = pytest.fail if os.environ.get("REQUIRE_POSTGRES") else pytest.skip
    if not importlib.util.find_spec("psycopg"):
        lacking("PostgreSQL's driver is not installed")
    from benchmarks.fleet import postgres

    if not postgres.programs():
        lacking("PostgreSQL is not installed")
    return postgres.running_postgres(**{"durable": False} | how)
