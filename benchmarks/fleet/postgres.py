"""A throwaway PostgreSQL server, reached by a Unix socket in its own folder."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg

START_S = 120


def programs() -> Path | None:
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).resolve().parent if found else None


class Postgres:
    def __init__(self, folder: str, durable: bool) -> None:
        if (found := programs()) is None:
            raise SystemExit("PostgreSQL is not installed")
        self.folder, self._programs, self._durable = folder, found, durable
        self._launch: dict[str, Any] = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(folder, "nobody")
            self._launch["user"] = "nobody"
        settings = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([found / "initdb", "-D", "data", *settings], check=True, **self._launch)

    def start(self) -> None:
        options = ["-D", "data", "-k", self.folder, "-h", "", "-c", "log_min_messages=panic"]
        options += [] if self._durable else ["-F"]
        self._process = subprocess.Popen([self._programs / "postgres", *options], **self._launch)
        deadline = time.monotonic() + START_S
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                return self.connect().close()
            except psycopg.OperationalError:
                time.sleep(0.05)
        raise RuntimeError("PostgreSQL did not start")

    def crash(self) -> None:
        """With no checkpoint and no farewell to its clients. The next start recovers from the log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def connect(self) -> psycopg.Connection[Any]:
        return psycopg.connect(host=self.folder, user="postgres", autocommit=True)

    def new_database(self) -> str:
        name = f"test_{uuid.uuid4().hex}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"postgresql://postgres@/{name}?host={self.folder}"


@contextmanager
def running_postgres(durable: bool = True, parent: str = "/tmp") -> Iterator[Postgres]:
    # TMPDIR may be closed to other users, or too deep for a socket's name.
    with tempfile.TemporaryDirectory(prefix="tilewright-pg-", dir=parent) as folder:
        server = Postgres(folder, durable)
        server.start()
        try:
            yield server
        finally:
            server.crash()
