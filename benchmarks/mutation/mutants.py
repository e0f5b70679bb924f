"""Makes every small change of a kernel's source that a few rules give, with no knowledge of what the kernel does."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_OPERATORS = {
    "comparison": {"<": ["<=", "!="], "<=": ["<"], ">": [">="], ">=": [">", "=="], "==": ["!=", ">="], "!=": ["=="]},
    "operator": {
        "+": ["-"], "-": ["+"], "*": ["+"], "/": ["%", "*"], "%": ["/"], "+=": ["=", "-="], "*=": ["="],
        "&&": ["||"], "||": ["&&"],
    },
}  # fmt: skip
_OPPOSITES = {"min": "max", "max": "min", "fmin": "fmax", "fmax": "fmin", "fabs": "", "-INFINITY": "0"}
_DECLARATION = re.compile(r"(const|__local|__global|u?(int|long|char|short)|float|double|bool|half)\w*\b")


@dataclass(frozen=True)
class Mutant:
    rule: str
    line: int
    text: str  # of that line
    code: str

    def __str__(self) -> str:
        return f"line {self.line}, {self.rule}: {self.text.strip() or 'dropped'}"


def mutants(code: str, sizes: Sequence[str]) -> list[Mutant]:
    """The distinct mutants of the statements in `code`. `sizes` are names that may be mistaken for each other."""
    lines, depth = code.splitlines(), 0
    found: dict[str, Mutant] = {}
    for index, whole in enumerate(lines):
        line = whole.partition("//")[0].rstrip()
        if depth and not line.lstrip().startswith("#"):
            for rule, text in _changes(line, sizes):
                changed = "\n".join([*lines[:index], text, *lines[index + 1 :], ""])
                found.setdefault(changed, Mutant(rule, index + 1, text, changed))
        depth += line.count("{") - line.count("}")
    return list(found.values())


def _changes(line: str, sizes: Sequence[str]) -> Iterator[tuple[str, str]]:
    def each(pattern: str) -> Iterator[tuple[str, str, str]]:
        return ((line[: found.start()], found[0], line[found.end() :]) for found in re.finditer(pattern, line))

    for before, word, after in each(r"(?<= )[-+*/%<>=!&|]+(?= )"):
        for rule, table in _OPERATORS.items():
            yield from ((rule, before + other + after) for other in table.get(word, ()))
    for before, word, after in each(r"(?<= [<>] )\w+(?=[;)]| [&|?])"):
        yield "bound", f"{before}{word} - 1{after}"
    for before, word, after in each(r"(?<![\w.])\d+(?![\w.])"):
        others = {int(word) + 1, int(word) - 1, *((int(word) // 2, int(word) * 2) if int(word) > 2 else ())}
        rule = "modulus" if before.endswith("% ") else "constant"
        yield from ((rule, f"{before}{other}{after}") for other in sorted(others) if other >= 0)
    for before, word, after in each(r"\d+\.\d+(e-?\d+)?(?=f)"):
        yield from (("constant", f"{before}{float(word) * factor:#.7g}{after}") for factor in (1.001, 0.25, 4))
    for before, word, after in each(r"-INFINITY|\b\w+\b"):
        if word in _OPPOSITES:
            yield "operator", before + _OPPOSITES[word] + after
        elif word in sizes and len(sizes) > 1:
            yield "stride", before + sizes[(sizes.index(word) + 1) % len(sizes)] + after
    statement = line.strip()
    if statement.endswith(";") and not _DECLARATION.match(statement):
        yield "dropped barrier" if statement.startswith("barrier") else "dropped statement", ""
