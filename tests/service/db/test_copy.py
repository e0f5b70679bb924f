"""Copying a store, and reading one that an earlier release wrote."""

import gzip
import json
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import select

from tests.service.harness import GEMM, final, serving
from tilewright.kernels.errors import InvalidInput
from tilewright.protocol.client import Api
from tilewright.service.db import copy
from tilewright.service.db.engine import Database
from tilewright.service.db.tables import Row

FORMATS = Path(__file__).parents[1] / "formats"


def contents(database):
    def read(session):
        tables = Row.metadata.sorted_tables
        return {table.name: repr(session.execute(select(table).order_by(*table.primary_key)).all()) for table in tables}

    return database.read(read)


def includes(now, then):
    """A later release may add fields, and no more."""
    if isinstance(then, dict):
        return all(name in now and includes(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(includes, now, then))
    return now == then


@pytest.fixture(params=sorted(FORMATS.glob("*.db.gz")), ids=lambda path: path.name)
def old(request, tmp_path):
    """A store of an earlier format, upgraded by being opened; and what its release answered from it."""
    (path := tmp_path / "old.db").write_bytes(gzip.decompress(request.param.read_bytes()))
    with closing(Database(f"sqlite:///{path}")) as database:
        yield database, json.loads(request.param.with_suffix("").with_suffix(".json").read_text())


def test_an_old_store_is_upgraded_and_moved_with_nothing_changed(old, new_database):
    (source, recorded), url, progress = old, new_database(), []
    with closing(Database(url)) as target:
        sizes = copy.copy(source, target, lambda *step: progress.append(step))
        assert contents(target) == contents(source)
        with pytest.raises(InvalidInput, match="must be empty"):
            copy.copy(source, target, print)
    assert all(sizes[table] for table in recorded["tables"])
    assert progress[-1] == (sum(sizes.values()),) * 2

    with serving(url) as service, Api(service.url, recorded["token"]) as service.api:
        for path, answer in recorded["answers"].items():
            reply = service.http.get(path, headers={"Authorization": f"Bearer {recorded['token']}"})
            assert includes(reply.json(), answer), path
        # New rows' ids follow the old ones.
        job_id, runner = service.submit(priority=1000), service.runner(driver="later")
        runner.finish(runner.claim(wait_s=5), final(9), winner=0)
        assert service.api.best(GEMM, "cpu").job_id == job_id > sizes["jobs"]


def test_a_copy_that_breaks_off_leaves_the_target_empty(old, new_database):
    def give_up(done, total):
        if done == total:
            raise KeyboardInterrupt

    with closing(Database(new_database())) as target:
        with pytest.raises(KeyboardInterrupt):
            copy.copy(old[0], target, give_up)
        assert set(contents(target).values()) == {"[]"}
