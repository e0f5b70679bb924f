"""Runs the service of a local tuning in a process of its own, so that it loads while the tuning starts its workers."""

import gc
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

from tilewright.kernels.errors import InvalidInput

_OPEN, _CLOSE = "open\n", "close\n"


class ServiceProcess:
    """Starts to import the service at once. It serves the home folder's database from `open` until `close`.

    It stays in its parent's process group, to be paused with it, and ends when its parent does. Ctrl-C does not reach
    it, since the parent has jobs to cancel first.
    """

    def __init__(self) -> None:
        before = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM, signal.SIGHUP))
        try:
            command = [sys.executable, "-P", "-m", __name__]
            self._popen = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
        self._serving = False

    @property
    def running(self) -> bool:
        return self._popen.poll() is None

    def open(self) -> tuple[str, str]:
        """Wait until it serves, and return its URL and token. Raises InvalidInput if it cannot."""
        assert self._popen.stdin
        assert self._popen.stdout
        with suppress(BrokenPipeError):
            os.write(self._popen.stdin.fileno(), _OPEN.encode())
        reply = json.loads(self._popen.stdout.readline() or "{}")
        if "url" not in reply:
            raise InvalidInput(reply.get("error", "the service did not start; the log above says why"))
        self._serving = True
        return reply["url"], reply["token"]

    def close(self) -> None:
        """Wait until it has closed the database. Closing twice does no harm."""
        if self._popen.returncode is None:
            if not self._serving:
                self._popen.kill()
            self._popen.communicate(_CLOSE)


def _serve() -> None:
    gc.disable()  # as in a worker
    from tilewright._local.service_host import hosted, loopback_socket

    if sys.stdin.readline() != _OPEN:
        return
    try:
        with hosted(loopback_socket()) as service:
            gc.freeze()
            gc.enable()
            print(json.dumps({"url": service.url, "token": service.token}), flush=True)
            sys.stdin.readline()
    except InvalidInput as error:
        print(json.dumps({"error": str(error)}), flush=True)


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        _serve()
    os._exit(0)  # the interpreter takes a good while to free what the operating system is about to
