"""Tells the author of a kernel which of its parameters change nothing."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from tilewright.kernels.source import without_comments
from tilewright.kernels.user.kernel_file.spec import KernelSpec
from tilewright.protocol.trials import Trial

_DIRECTIVE = re.compile(r"\s*#\s*(\w+)\s*(\w*)")


def idle_parameters(kernel: KernelSpec, trials: Iterable[Trial]) -> list[str]:
    """Return a warning for each parameter that the source overrides or ignores, or in which equal kernels differed."""
    repeats = Counter(
        name for trial in trials if trial.same_as for name in trial.config if trial.config[name] != trial.same_as[name]
    )
    warnings = []
    for name in (name for name, values in kernel.params.items() if len(set(values)) > 1):
        cause = next(_overrides(kernel, name), None) or _unused(kernel, name)
        if count := repeats[name]:
            seen = f"{count} config{'s' * (count > 1)} had the same binary and launches as another, and took its time"
            warnings.append(f"the parameter {name} changed nothing: {seen}" + (f"; {cause}" if cause else ""))
        elif cause:
            warnings.append(f"the parameter {name} may change nothing: {cause}")
    return warnings


def _files(kernel: KernelSpec) -> dict[str, str]:
    """Return each file's text without its comments, line for line."""
    files = {kernel.source: kernel.code, **kernel.headers}
    return {name: without_comments(text) for name, text in files.items()}


def _overrides(kernel: KernelSpec, name: str) -> Iterator[str]:
    """Yield the places that define the macro outside any condition. Within one, it is a default for other builds."""
    for file, text in _files(kernel).items():
        depth = 0
        for number, line in enumerate(text.splitlines(), start=1):
            directive, macro = found.groups() if (found := _DIRECTIVE.match(line)) else ("", "")
            depth += directive.startswith("if") - (directive == "endif")
            if directive == "define" and macro == name and not depth:
                yield f"{file} defines {name} itself, on line {number}"


def _unused(kernel: KernelSpec, name: str) -> str | None:
    if kernel.language == "triton":  # its launcher has parameters of its own
        return None
    texts = (*_files(kernel).values(), kernel.model_dump_json(include={"launch", "scratch"}))
    return None if any(re.search(rf"\b{name}\b", text) for text in texts) else "no source file or launch names it"
