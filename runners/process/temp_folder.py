"""A folder for the temporary files of a process that will be killed, and so cannot remove them."""

import fcntl
import os
import shutil
import tempfile
import time
import weakref
from contextlib import suppress
from pathlib import Path

_PREFIX = "tilewright-worker-"
_UNLOCKED_S = 10.0  # a new folder may be without its lock for a moment


class TempFolder:
    """A folder that its owner keeps locked. If the owner is killed too, the next process to make one removes it."""

    def __init__(self) -> None:
        _remove_orphans()
        self.path = tempfile.mkdtemp(prefix=_PREFIX)
        descriptor = os.open(self.path, os.O_RDONLY)
        with suppress(OSError):  # where nothing can be locked, nothing is taken for an orphan either
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        self.remove = weakref.finalize(self, _remove, self.path, descriptor, os.getpid())


def _remove(path: str, descriptor: int, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # a fork of the user's program runs this too when it exits
        shutil.rmtree(path, ignore_errors=True)
        os.close(descriptor)


def _remove_orphans() -> None:
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                status = os.fstat(descriptor)
                if status.st_uid == os.geteuid() and time.time() - status.st_mtime > _UNLOCKED_S:
                    shutil.rmtree(path)
            finally:
                os.close(descriptor)
