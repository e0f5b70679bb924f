import subprocess
import sys

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect, make_url, text
from sqlalchemy.exc import IntegrityError

from tests.service.harness import serving
from tilewright.kernels.errors import InvalidInput
from tilewright.migrations import HEAD, upgrade
from tilewright.service.db.engine import Database, _engine
from tilewright.service.db.tables import Row


def run(database, statement):
    database.write(lambda session: session.execute(text(statement)))


@pytest.mark.parametrize("schema", [None, Row.metadata], ids=["migrated", "made at once"])
def test_the_migrations_give_the_models_schema(new_database, schema):
    upgrade(engine := _engine(make_url(new_database()), create=True), schema)
    with engine.connect() as connection:
        assert MigrationContext.configure(connection).get_current_revision() == HEAD
        assert compare_metadata(MigrationContext.configure(connection), Row.metadata) == []
        # Alembic does not compare the conditions of partial indexes.
        option = f"{connection.dialect.name}_where"
        made = {each["name"]: each.get("dialect_options", {}) for each in inspect(connection).get_indexes("jobs")}
    engine.dispose()
    for name, state in (("ix_jobs_one_a_device", "'running'"), ("ix_jobs_queue", "'queued'")):
        assert state in str(made[name][option])


@pytest.mark.parametrize("change", ["device_id = -1", "state = 'running', device_id = (SELECT max(id) FROM devices)"])
def test_the_database_itself_holds_the_invariants(service, change):
    service.runner().claim()
    service.submit(), service.submit()
    with pytest.raises(IntegrityError):
        run(service.database, f"UPDATE jobs SET {change}")


def test_processes_that_start_together_migrate_once(new_database):
    url = new_database()
    program = "import sys, tilewright.service.db.engine as d; print(flush=True); input(); d.Database(sys.argv[1])"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen([sys.executable, "-c", program, url], **pipes) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.flush()
    for process in processes:
        process.communicate()
    assert [process.returncode for process in processes] == [0] * 3
    with serving(url) as service:
        assert service.submit() == 1


def test_a_database_from_a_later_release_is_refused(new_database):
    url = new_database()
    database = Database(url)
    run(database, "UPDATE alembic_version SET version_num = '9999'")
    database.close()
    with pytest.raises(InvalidInput, match="a later Tilewright"):
        Database(url)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("tilewright.db", "must be like"),
        ("sqlite://", "a SQLite file or PostgreSQL"),
        ("mysql://user:secret@/name", r"not mysql://user:\*\*\*@"),
        ("sqlite:///{folder}", "cannot open"),
        ("sqlite:///{folder}/notes.txt", "not a database"),
    ],
)
def test_a_bad_database_gets_a_clear_error(tmp_path, url, cause):
    (tmp_path / "notes.txt").write_text("not SQLite\n" * 100)
    with pytest.raises(InvalidInput, match=cause):
        Database(url.format(folder=tmp_path))
