"""A user's kernel as a family, and the mistakes in its file as clear errors."""

import hashlib
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from tilewright.kernels.catalog import OPERATIONS
from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import canonical
from tilewright.kernels.errors import InvalidInput
from tilewright.kernels.expressions import Expression
from tilewright.kernels.family import Config, Family, Params
from tilewright.kernels.plan import Argument, Launch, LocalMemory, Plan, Pointer, Scalar, Scratch
from tilewright.kernels.problem import Problem
from tilewright.kernels.source import Source
from tilewright.kernels.space import ConfigSpace
from tilewright.kernels.user_spec import KernelSpec, LaunchSpec

_TYPED = re.compile(r"(.*):\s*(i32|i64|f32|f64)\s*", re.DOTALL)
_Values = Mapping[str, Any]


class UserFamily(Family[Problem]):
    """A kernel for the options of one problem: which buffers exist depends on them."""

    def __init__(self, spec: KernelSpec, problem: Problem) -> None:
        """Raises InvalidInput unless the file makes sense, and some config of it claims the problem."""
        self.name, self.language, self._spec = spec.name, spec.language, spec
        self.options = tuple(spec.options)
        self.source = Source(spec.source, spec.code, tuple(sorted(spec.headers.items())))
        try:
            self._read(problem)
            self._try(problem)
        except InvalidInput as error:
            raise InvalidInput(f"kernel {spec.name}: {error}") from None

    def _read(self, problem: Problem) -> None:
        spec = self._spec
        if spec.op != problem.op:
            known = "" if spec.op in OPERATIONS else f"; the operations are {', '.join(OPERATIONS)}"
            raise InvalidInput(f"it is written for op = {spec.op!r}, not {problem.op}{known}")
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
        self._params = {name: list(dict.fromkeys(values)) for name, values in spec.params.items()}
        self._where = [Expression(text, self._names) for text in spec.where]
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
        return Plan(tuple(launch(values) for launch in self._launches), tuple(scratch), tuple(self._spec.zeroed))

    def unfit(self, problem: Problem, device: Device) -> str | None:
        return self._unsupported(problem)

    def params(self, problem: Problem, device: Device) -> Params:
        return self._params

    def legal(self, problem: Problem, config: Config, device: Device) -> bool:
        return self._allows(problem, config)

    def launches(self, problem: Problem, config: Config, device: Device) -> Plan:
        return self._plan(problem, config)

    @cached_property
    def digest(self) -> str:
        """How it is launched and what it claims belong to a user's kernel as much as its source does."""
        return hashlib.sha256(self._spec.model_dump_json(exclude={"params"}).encode()).hexdigest()[:16]
