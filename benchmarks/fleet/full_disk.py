"""Sends trials until the disk is full, frees some space, and sees that the service carries on with nothing lost.

sudo mount -t tmpfs -o size=160m,mode=1777 tmpfs /mnt/small
python -m benchmarks.fleet.full_disk /mnt/small
"""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import func, select, text

from tilewright.protocol.client import Api, Unreachable
from tilewright.protocol.fleet import Claim, Report
from tilewright.protocol.jobs import JobRequest
from tilewright.service.db.engine import Database
from tilewright.service.db.tables import TrialRow

from . import stock
from .postgres import running_postgres
from .processes import Service, wait_for

MAX_FREE_BYTES = 2**29
_BALLAST_BYTES = 64 * 2**20
_BATCH, _MAX_BATCHES = 500, 2000
_SOUNDNESS = {
    "sqlite": ["PRAGMA integrity_check"],
    "postgresql": [
        "CREATE EXTENSION amcheck",
        "SELECT bt_index_check(indexrelid, true) FROM pg_index WHERE indrelid = 'trials'::regclass",
        "SELECT coalesce(min(msg), 'ok') FROM verify_heapam('trials')",
    ],
}


def overfill(service_url: str, database_url: str, make_room: Callable[[], object]) -> dict[str, object]:
    with Api(service_url) as api:
        runner = stock.runner("filler")
        api.submit(JobRequest.model_validate({"problem": stock.problem(0)}))
        lease = api.claim(Claim.model_validate({"runner": runner})).lease
        assert lease

        def send(first: int) -> bool:
            trials = [stock.trial(number) for number in range(first, first + _BATCH)]
            api.report(lease.job_id, Report(runner_id=runner.id, attempt=lease.attempt, first=first, trials=trials))
            return True

        acknowledged, error = 0, None
        while error is None and acknowledged < _BATCH * _MAX_BATCHES:
            try:
                acknowledged += _BATCH * send(acknowledged)
            except Unreachable as refusal:
                error = f"{refusal.status} {refusal.message}"
        make_room()

        def again() -> bool:
            with suppress(Unreachable):
                return send(acknowledged)
            return False

        wait_for(again, "the service to carry on", limit_s=60)
        counted = api.job(lease.job_id).trials["ok"]
    with closing(Database(database_url)) as database:
        stored = database.read(lambda session: session.scalar(select(func.count()).select_from(TrialRow)))
        with database.engine.connect() as connection:
            *_, last = [connection.execute(text(each)) for each in _SOUNDNESS[connection.dialect.name]]
            soundness = last.scalar()
    sent = acknowledged + _BATCH
    return {"error": error, "acknowledged": sent, "stored": stored, "counted": counted, "soundness": soundness}


def _on(folder: Path, database_url: str, revive: Callable[[], None]) -> dict[str, object]:
    (ballast := folder / "ballast").write_bytes(bytes(_BALLAST_BYTES))

    def make_room() -> None:
        ballast.unlink()
        revive()

    with tempfile.TemporaryDirectory() as logs, closing(Service(Path(logs) / "log", database_url)) as service:
        service.wait_until_up()
        return overfill(service.url, database_url, make_room)


def main(small: str) -> None:
    if shutil.disk_usage(small).free > MAX_FREE_BYTES:
        sys.exit(f"{small} would be filled: give a file system with under {MAX_FREE_BYTES // 2**20} MiB free")
    with tempfile.TemporaryDirectory(dir=small) as folder:
        found = {"sqlite": _on(Path(folder), f"sqlite:///{folder}/tilewright.db", lambda: None)}
    with running_postgres(parent=small) as postgres:

        def restart() -> None:  # it stops itself when it cannot write its log
            postgres.crash()
            postgres.start()

        found["postgresql"] = _on(Path(postgres.folder), postgres.new_database(), restart)
    print(json.dumps(found, indent=2))


if __name__ == "__main__":
    main(*sys.argv[1:])
