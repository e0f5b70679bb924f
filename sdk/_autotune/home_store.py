"""Keeps the winners of calls in the home folder's database.

The service's code takes two seconds to load, which is half of a tuning. So a winner is read with `sqlite3` alone, the
claim is a lock on a file, and the job is written by a child process that starts while the call is tuned.
"""

import fcntl
import hashlib
import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from tilewright._autotune.store import NOTHING, CallStore
from tilewright.kernels.family import Config
from tilewright.protocol.autotune import CallClaim, CallConfigs, CallLookup, CallResult
from tilewright.protocol.fleet import Outcome
from tilewright.protocol.trials import Trial
from tilewright.runners.faults import RunnerError
from tilewright.runners.process.child import Child
from tilewright.runners.process.idle_processes import kept
from tilewright.runners.process.process import light_process


class _HomeDatabase:
    """The object in the child process."""

    def __init__(self, file: Path) -> None:
        from tilewright._home import database
        from tilewright.service.queue import autotune_jobs

        self._database, self._calls = database(file), autotune_jobs

    def look_up(self, lookup: CallLookup) -> CallConfigs:
        return self._database.read(self._calls.best, lookup)

    def store(self, claim: CallClaim, result: CallResult) -> int | None:
        return self._database.write(self._calls.store, claim, result)


class HomeStore(CallStore):
    def look_up(self, nearest: bool = False) -> CallConfigs:
        if (winner := self._winner()) is not None:
            return CallConfigs(exact=True, configs=[winner])
        if nearest and self._settings.database_file.exists():
            try:
                with self._child() as child:
                    return child.call(_HomeDatabase.look_up, CallLookup(problem=self._problem, nearest=True))
            except RunnerError as error:
                self._report(error, reading=True)
        return NOTHING

    @contextmanager
    def claimed(self) -> Iterator[Config | None]:
        file = self._settings.database_file.with_name("tuning") / hashlib.sha256(self._problem.key.encode()).hexdigest()
        with ExitStack() as stack:
            with suppress(OSError):  # then `finish` will say why nothing can be stored
                file.parent.mkdir(parents=True, exist_ok=True)
                fcntl.flock(lock := stack.enter_context(file.open("w")), fcntl.LOCK_EX)
                stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # closing is not enough if the program has forked
                stack.callback(file.unlink, missing_ok=True)
            if (winner := self._winner()) is None:
                self._writer = stack.enter_context(self._child())
                self._writer.start_in_background()
            yield winner

    def finish(self, trials: Sequence[Trial], outcome: Outcome) -> int | None:
        result = CallResult(holder=self._claim.holder, trials=list(trials), outcome=outcome)
        try:
            return self._writer.call(_HomeDatabase.store, self._claim, result)
        except RunnerError as error:
            self._report(error, reading=False)
            return None

    def _winner(self) -> Config | None:
        address = f"{self._settings.database_file.as_uri()}?mode=rw"
        with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as connection:
            for (best,) in connection.execute("SELECT best FROM jobs WHERE once = ?", [self._problem.key]):
                config: Config | None = (json.loads(best or "null") or {}).get("config")
                return config
        return None

    @contextmanager
    def _child(self) -> Iterator[Child[_HomeDatabase]]:
        file = self._settings.database_file
        with kept(file, lambda: Child(partial(_HomeDatabase, file), new_process=light_process)) as child:
            yield child
