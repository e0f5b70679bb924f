"""Runs `tilewright` as a user does: a real process, in a home folder of its own."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack

import psutil

SMALL_DOT = ("dot", "n=4099")

# Right with STEP=1 only: STEP=2 skips terms, and STEP=3 does not compile.
DOT_SOURCE = """__kernel void my_dot(__global const float *x, __global const float *y, __global float *out, int n) {
#if STEP == 3
  [bold]oops[/bold];
#endif
  double sum = 0;
  for (int i = 0; i < n; i += STEP) sum += (double)x[i] * y[i];
  *out = sum;
}
"""


def write_dot_kernel(folder, steps, name="my_dot", source=DOT_SOURCE):
    (folder / "my_dot.cl").write_text(source)
    path = folder / "my_dot.toml"
    path.write_text(
        f'name = "{name}"\nop = "dot"\nlanguage = "opencl"\nsource = "my_dot.cl"\nentry = "my_dot"\n'
        f'args = ["x", "y", "out", "n"]\ngroup = [1]\ngroups = [1]\n[params]\nSTEP = {list(steps)}\n'
    )
    return path


def eventually(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.1)
    return result


class Command:
    """A running command. Its output goes to files, so that it never blocks on a pipe."""

    def __init__(self, arguments, environment, stem):
        self._out, self._err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = psutil.Popen(
                [sys.executable, "-m", "tilewright", *map(str, arguments)],
                env=environment,
                cwd=stem.parent,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                process_group=0,
            )

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    @property
    def json(self):
        return json.loads(self.out)

    def says(self, pattern):
        """Wait until standard error matches."""
        eventually(lambda: re.search(pattern, self.err) or self.process.poll() is not None)
        match = re.search(pattern, self.err)
        assert match, self.err
        return match

    def ends(self, code=0):
        assert self.process.wait(timeout=120) == code, self.out + self.err
        assert "Traceback" not in self.err, self.err
        return self

    def stop(self):
        if self.process.poll() is None:
            self.process.terminate()
            try:
                self.process.wait(timeout=10)
            except psutil.TimeoutExpired:
                self.process.kill()


class Shell(ExitStack):
    """Commands that share a home folder, and that end with the block."""

    def __init__(self, folder):
        super().__init__()
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("TILEWRIGHT_")}
        self.environment = inherited | {"TILEWRIGHT_HOME": str(folder / "home")}
        self._folder, self._count = folder, 0

    def start(self, *arguments, **variables):
        self._count += 1
        command = Command(arguments, self.environment | variables, self._folder / f"command{self._count}")
        self.callback(command.stop)
        return command

    def run(self, *arguments, code=0, **variables):
        return self.start(*arguments, **variables).ends(code)

    def serve(self, *arguments, port=0):
        """The running service, and its URL."""
        command = self.start("serve", "--port", port, *arguments)
        return command, command.says(r"Serving on (\S+)")[1]
