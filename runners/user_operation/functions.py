"""Loads and calls a user's Python functions, so that whatever goes wrong is blamed on them and not on a config."""

import base64
import builtins
import inspect
import linecache
import pickle
import platform
import signal
import sys
import threading
import traceback
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from tilewright.kernels.user.kernel_file.operation_table import Function
from tilewright.runners.faults import Fault
from tilewright.runners.process.step_deadlines import REFERENCE, Step, nested_step

_GRACE_S = 3.0  # for Python to unwind and say where it was, before the process is killed
_OWN_FOLDER = str(Path(__file__).parent)


class UserFunction:
    """A function that takes, by name, whichever of the offered arguments its parameters name."""

    def __init__(self, spec: Function, role: str, deadline_s: float, check: str = REFERENCE) -> None:
        """Load the function, which runs its file. `role` names it in messages, and `check` takes the blame."""
        self._title, self._check = f"{role} {spec.file}:{spec.name}", check
        with self._guarded("while it was loaded", deadline_s):
            self.function = _load(spec)
            self._parameters = inspect.signature(self.function).parameters.values()

    def __call__(self, offered: Mapping[str, Any], where: str, deadline_s: float) -> Any:
        """Return its result. `where` tells the user on what it was called. Raises Fault."""
        call = self.bound(offered)
        with self._guarded(where, deadline_s):
            return call()

    def bound(self, offered: Mapping[str, Any]) -> Callable[[], Any]:
        """Return the call with its arguments in place, and with no deadline or handling of errors."""
        ordered, named = [], {}
        for each in self._parameters:
            if each.kind == each.VAR_KEYWORD:
                named = dict(offered)
            elif each.name in offered and each.kind == each.POSITIONAL_ONLY:
                ordered.append(offered[each.name])
            elif each.name in offered:
                named[each.name] = offered[each.name]
            elif each.default is each.empty and each.kind != each.VAR_POSITIONAL:
                self.blame(f"has a parameter {each.name!r}, which is none of {', '.join(offered)}")
        return lambda: self.function(*ordered, **named)

    def blame(self, what: str) -> NoReturn:
        """Raise the Fault that ends the job as this function's."""
        raise Fault("crashed", f"{self._title} {what}", self._check)

    @contextmanager
    def _guarded(self, where: str, deadline_s: float) -> Iterator[None]:
        """Set a deadline and take the blame. A call on another thread runs beside one that has the deadline."""
        try:
            if threading.current_thread() is not threading.main_thread():
                yield
                return
            with nested_step(Step(deadline_s + _GRACE_S, self._check, f"{self._title} {where}")), _alarm(deadline_s):
                yield
        except BaseException as error:  # even `sys.exit()`
            self.blame(f"failed {where}:\n{_users_traceback(error)}")


@contextmanager
def _alarm(deadline_s: float) -> Iterator[None]:
    """Interrupt Python code that hangs, so that the traceback shows where."""

    def ring(*_: object) -> None:
        raise TimeoutError(f"it did not end within {deadline_s:.3g} s; --kernel-timeout sets another limit")

    before = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, deadline_s)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def _users_traceback(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_OWN_FOLDER)]
    return "".join(report.format())[-5000:].rstrip()


def _load(spec: Function) -> Callable[..., Any]:
    if spec.pickled:
        _show_in_tracebacks(spec.file, spec.code)
        if not platform.python_version().startswith(f"{spec.pickled.python}."):
            raise RuntimeError(
                f"it comes from Python {spec.pickled.python}, and this runner has {platform.python_version()}; "
                "give it as 'file.py:name' instead"
            )
        found = pickle.loads(base64.b64decode(spec.pickled.data))
    else:
        found = getattr(_Files(spec).run("", spec.file, spec.code), spec.name, None)
    if not callable(found):
        raise LookupError(f"{spec.file} defines no function {spec.name}")
    return found  # type: ignore[no-any-return]


class _Files:
    """Runs a function's file, and the modules that lay beside it when it imports them, at once or in a later call.

    Only these files see each other, through an `__import__` of their own. So another function or job, on any thread,
    may have other modules of the same names.
    """

    def __init__(self, spec: Function) -> None:
        self._prefix, self._lock = f"tilewright_user_{spec.digest}", threading.RLock()
        # As in any Python program, a file does not displace a module that is already imported.
        self._texts = {name: code for name, code in spec.modules.items() if name not in sys.modules}
        self._builtins = vars(builtins) | ({"__import__": self._import} if self._texts else {})
        self._modules: dict[str, types.ModuleType] = {}

    def run(self, name: str, file: str, code: str) -> types.ModuleType:
        """Run a file as a new module. The function's own file has the name ''."""
        _show_in_tracebacks(file, code)
        module = self._modules[name] = types.ModuleType(f"{self._prefix}_{name}")
        vars(module).update(__file__=file, __builtins__=self._builtins)
        sys.modules[module.__name__] = module  # where dataclasses look for it
        try:
            exec(compile(code, file, "exec"), vars(module))
        except BaseException:
            del self._modules[name]
            raise
        return module

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> types.ModuleType:
        if level or name not in self._texts:
            return builtins.__import__(name, globals, locals, fromlist, level)
        with self._lock:
            return self._modules.get(name) or self.run(name, f"{name}.py", self._texts[name])


def _show_in_tracebacks(file: str, code: str) -> None:
    linecache.cache[file] = (len(code), None, code.splitlines(keepends=True), file)
