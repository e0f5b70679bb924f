"""A user's kernel as a family, and the mistakes in its file as clear errors."""

import re
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from tilewright.kernels.catalog import OPERATIONS
from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import canonical
from tilewright.kernels.errors import InvalidInput
from tilewright.kernels.family import Config, Family, Params
from tilewright.kernels.plan import Argument, Launch, LocalMemory, Plan, PlanWithConstants, Pointer, Scalar, Scratch
from tilewright.kernels.problem import Problem
from tilewright.kernels.source import Source
from tilewright.kernels.space import ConfigSpace
from tilewright.kernels.user.expressions import Expression
from tilewright.kernels.user.kernel_file.spec import KernelSpec, LaunchSpec
from tilewright.kernels.user.operation.problem import UserProblem

_TYPED = re.compile(r"(.*):\s*(i32|i64|f32|f64)\s*", re.DOTALL)
_HEADER = "tilewright.h"
_HEADER_TEXT = (Path(__file__).parents[2] / "include" / _HEADER).read_text(encoding="utf-8")
_INCLUDES_HEADER = re.compile(r'#\s*include\s*"tilewright\.h"').search
_WORD = re.compile(r"-?[A-Za-z0-9_.]+")
_Values = Mapping[str, Any]


class UserFamily(Family[Problem]):
    """A user's kernel as a family. It is made for one problem, whose options decide which buffers exist."""

    def __init__(self, spec: KernelSpec, problem: Problem) -> None:
        """Read the file's expressions. Raises InvalidInput if one is mistaken, or if no config claims the problem."""
        self.name, self.language, self._spec = spec.name, spec.language, spec
        self.options = tuple(spec.options)
        self._typed = _HEADER not in spec.headers and any(map(_INCLUDES_HEADER, (spec.code, *spec.headers.values())))
        headers = spec.headers | ({_HEADER: _HEADER_TEXT} if self._typed else {})
        self.source = Source(spec.source, spec.code, tuple(sorted(headers.items())))
        try:
            self._read(problem)
            self._try(problem)
        except InvalidInput as error:
            raise InvalidInput(f"kernel {spec.name}: {error}") from None

    @property
    def spec(self) -> KernelSpec:
        return self._spec

    def _read(self, problem: Problem) -> None:
        spec = self._spec
        if spec.op != problem.op:
            known = "" if spec.operation or spec.op in OPERATIONS else f"; the operations are {', '.join(OPERATIONS)}"
            raise InvalidInput(f"it is written for op = {spec.op!r}, not {problem.op}{known}")
        if isinstance(problem, UserProblem) and problem.signature.digest != (spec.operation and spec.operation.digest):
            raise InvalidInput(f"it needs the [operation] table of {problem.signature}")
        fields = list(problem.variables())
        operands = [operand.name for operand in problem.operands()]
        self._buffers = [*operands, *spec.scratch]
        self._names = [*fields, *spec.params]
        for own in (*spec.params, *spec.scratch):
            if [*fields, *operands, *spec.params, *spec.scratch, "shared"].count(own) > 1:
                raise InvalidInput(f"the name {own!r} is taken by a problem field, a buffer or a parameter")
        if unknown := [name for name in spec.supports if name not in fields]:
            raise InvalidInput(f"unknown field {unknown[0]!r} in [supports]; known: {', '.join(fields)}")
        writable = [*(each.name for each in problem.outputs()), *spec.scratch]
        if unknown := [name for name in spec.zeroed if name not in writable]:
            raise InvalidInput(f"zeroed names {unknown[0]!r}, which is neither the output nor a scratch buffer")
        if spec.constants and (spec.language != "cuda" or not set(spec.constants) <= set(operands)):
            raise InvalidInput("constants must name inputs of a CUDA kernel")
        self._params = {name: list(dict.fromkeys(values)) for name, values in spec.params.items()}
        self._where = [Expression(text, self._names) for text in spec.where]
        self._defines = {name: Expression(text, self._names) for name, text in spec.defines.items()}
        self._scratch = {name: Expression(each.size, self._names) for name, each in spec.scratch.items()}
        self._launches = [self._launch(launch) for launch in spec.launch]

    def _try(self, problem: Problem) -> None:
        if reason := self._unsupported(problem):
            raise InvalidInput(f"it {reason}")
        if empty := [name for name, values in self._params.items() if not values]:
            raise InvalidInput(f"the space is empty: parameter {empty[0]} has no values")
        sample = ConfigSpace(self._params, lambda config: self._allows(problem, config)).sample(200)
        if not sample:
            raise InvalidInput(f"the space is empty: no config meets where = {self._spec.where} on {problem}")
        for config in sample:
            self._plan(problem, config)
            self._macros(problem, config)

    def _launch(self, spec: LaunchSpec) -> Callable[[_Values], Launch]:
        groups, group = ([Expression(text, self._names) for text in extent] for extent in (spec.groups, spec.group))
        shared = Expression(spec.shared_bytes, self._names)
        args = [self._argument(text.strip(), shared) for text in spec.args]
        rank = max(len(groups), len(group))

        def extent(sides: list[Expression], values: _Values, least: int) -> tuple[int, ...]:
            return (*(side.count(values, least) for side in sides), *[1] * (rank - len(sides)))

        def launch(values: _Values) -> Launch:
            arguments = tuple(argument(values) for argument in args)
            return Launch(
                spec.entry, extent(groups, values, 0), extent(group, values, 1), arguments, shared.count(values, 0)
            )

        return launch

    def _argument(self, text: str, shared: Expression) -> Callable[[_Values], Argument]:
        # In attention, `mask` and `sinks` are both buffers and flags: the buffer is meant unless a type is given.
        if text in self._buffers:
            return lambda _: Pointer(text)
        if text == "shared" and self.language == "opencl":
            return lambda values: LocalMemory(shared.count(values, least=1))
        typed = _TYPED.fullmatch(text)
        try:
            expression = Expression(typed[1] if typed else text, self._names)
        except InvalidInput as error:
            raise InvalidInput(f"in args: {error}; buffers: {', '.join(self._buffers)}") from None

        def scalar(values: _Values) -> Scalar:
            value = expression(values)
            kind: Any = typed[2] if typed else "f32" if isinstance(value, float) else "i32"
            if isinstance(value, str):
                raise InvalidInput(f"the argument {text!r} is the word {value!r}, not a number")
            if kind[0] == "i" and not -(2 ** (int(kind[1:]) - 1)) <= value < 2 ** (int(kind[1:]) - 1):
                raise InvalidInput(f"the argument {text!r} is {value}, too large for {kind}; `:i64` widens it")
            return Scalar(int(value) if kind[0] == "i" else float(value), kind)

        return scalar

    def _unsupported(self, problem: Problem) -> str | None:
        for field, allowed in self._spec.supports.items():
            if problem.variables()[field] not in [canonical(value) for value in allowed]:
                return f"supports {field} in {allowed}, not {field}={problem.variables()[field]}"
        return None

    def _allows(self, problem: Problem, config: Config) -> bool:
        values = {**problem.variables(), **config}
        return all(rule(values) for rule in self._where)

    def _plan(self, problem: Problem, config: Config) -> Plan:
        values = {**problem.variables(), **config}
        scratch = (
            Scratch(name, size.count(values, least=0) * int(self._spec.scratch[name].dtype.lstrip("uibf")) // 8)
            for name, size in self._scratch.items()
        )
        parts = (tuple(launch(values) for launch in self._launches), tuple(scratch), tuple(self._spec.zeroed))
        return (
            PlanWithConstants(*parts, constants=tuple(self._spec.constants)) if self._spec.constants else Plan(*parts)
        )

    def _macros(self, problem: Problem, config: Config) -> Config:
        values = {**problem.variables(), **config}
        macros = {name: expression(values) for name, expression in self._defines.items()}
        if odd := [value for value in macros.values() if isinstance(value, str) and not _WORD.fullmatch(value)]:
            raise InvalidInput(f"a value in [defines] is a number or one word, not {odd[0]!r}")
        return {**macros, **config, **({f"TILEWRIGHT_{problem.dtype.upper()}": 1} if self._typed else {})}

    def defines(self, problem: Problem, config: Config, device: Device) -> Config:
        return self._macros(problem, config)

    def unfit(self, problem: Problem, device: Device) -> str | None:
        return self._unsupported(problem)

    def params(self, problem: Problem, device: Device) -> Params:
        return self._params

    def legal(self, problem: Problem, config: Config, device: Device) -> bool:
        return self._allows(problem, config)

    def launches(self, problem: Problem, config: Config, device: Device) -> Plan:
        return self._plan(problem, config)

    def mistakes(self, problem: Problem, config: Config) -> list[str]:
        from tilewright.kernels.user.families import declared_parameters

        if self.language not in ("cuda", "opencl"):
            return []
        spec = self._spec
        source, scalars = (
            "\n".join([*spec.headers.values(), spec.code]),
            spec.operation.scalars if spec.operation else {},
        )
        return [
            mistake
            for written, launch in zip(spec.launch, self._plan(problem, config).launches, strict=True)
            for mistake in declared_parameters.mistakes(source, launch, written.args, scalars)
        ]

    @cached_property
    def digest(self) -> str:
        return self._spec.digest()
