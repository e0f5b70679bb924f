"""A throwaway PostgreSQL server, reached by a Unix socket in its own folder."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest


class Postgres:
    def __init__(self, folder):
        self.folder = folder

    def connect(self):
        import psycopg

        return psycopg.connect(host=self.folder, user="postgres", autocommit=True)

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"postgresql://postgres@/{name}?host={self.folder}"


@contextmanager
def running_postgres():
    psycopg = pytest.importorskip("psycopg", reason="PostgreSQL's driver is not installed")
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not found:
        pytest.skip("PostgreSQL is not installed")
    programs = Path(found).resolve().parent
    # pytest's own folders are closed to other users, and too deep for a socket's name.
    with tempfile.TemporaryDirectory(prefix="tilewright-pg-", dir="/tmp") as folder:
        launch = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(folder, "nobody")
            launch["user"] = "nobody"
        settings = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([programs / "initdb", "-D", "data", *settings], check=True, **launch)
        command = [programs / "postgres", "-D", "data", "-k", folder, "-h", "", "-F", "-c", "log_min_messages=panic"]
        with subprocess.Popen(command, **launch) as process:
            try:
                server = Postgres(folder)
                while True:
                    try:
                        server.connect().close()
                        break
                    except psycopg.OperationalError:
                        assert process.poll() is None, "PostgreSQL did not start"
                        time.sleep(0.05)
                yield server
            finally:
                process.send_signal(signal.SIGINT)
