"""An operation's signature as plain data: its fields, and its typed inputs and outputs.

That is all that the service needs. The test inputs and the reference are in `reference.py`, which only workers run.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from tilewright.kernels.dtypes import size_of

MAX_SIZE = 2**31 - 1
MAX_PROBLEM_BYTES = 2**42


def no_bool(value: object) -> object:
    """Refuse true and false where a number is meant, which pydantic would take as 1 and 0."""
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


def lowercase(value: object) -> object:
    """Strip a text and put it in lower case. Any other value is left for validation."""
    return value.strip().lower() if isinstance(value, str) else value


def flag_words(value: object) -> object:
    """Turn true, yes, false and no into 1 and 0."""
    words = {"true": 1, "yes": 1, "false": 0, "no": 0}
    return words.get(value.strip().lower(), value) if isinstance(value, str) else value


Size = Annotated[int, Field(ge=1, le=MAX_SIZE), BeforeValidator(no_bool)]
Flag = Annotated[int, Field(ge=0, le=1), BeforeValidator(flag_words)]


@dataclass(frozen=True)
class Operand:
    """A strided view of a buffer. Strides count elements, and may be negative."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    output: bool = False
    offset: int = 0  # the elements of the buffer below the lowest one of the view
    updated: bool = False  # an output that is an input too

    @property
    def first(self) -> int:
        """The index in the buffer of element [0, 0, …]."""
        axes = zip(self.shape, self.strides, strict=True)
        return self.offset + sum((1 - side) * stride for side, stride in axes if stride < 0)

    @property
    def span_bytes(self) -> int:
        """The buffer's size, gaps between rows included."""
        last = sum((side - 1) * abs(stride) for side, stride in zip(self.shape, self.strides, strict=True))
        return (self.offset + last + 1) * size_of(self.dtype)

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * size_of(self.dtype)


class Problem(BaseModel):
    """An operation at given sizes. Equal problems have equal keys, however they were spelt."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    op: str
    dtype: str

    # Fields that follow others unless they are set, and that are left out of the key while they do.
    derived: ClassVar[tuple[str, ...]] = ()
    # The sizes that change from call to call in a running program. One prepared kernel serves a range of them.
    lengths: ClassVar[tuple[str, ...]] = ()

    def follows(self, field: str) -> Any:
        """Return the default of a derived field, such as `lda`."""
        raise KeyError(field)

    def verify(self) -> None:
        """Raise ValueError if the fields contradict each other."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        for field in self.derived:
            if field not in self.model_fields_set:
                self.__dict__[field] = self.follows(field)
        self.verify()
        if self._rough_bytes > MAX_PROBLEM_BYTES and self.span_bytes > MAX_PROBLEM_BYTES:
            raise ValueError(f"too big: its operands take {self.span_bytes / 2**40:.0f} TiB, and the limit is 4 TiB")
        return self

    def __iter__(self) -> Any:
        return iter(self.__dict__.items())  # a lookup does this often, and pydantic's own takes ten times as long

    def own_fields(self) -> dict[str, Any]:
        """Return the fields, without those derived ones that hold their default."""
        fields = self.__dict__.copy()
        for name in self.derived:
            if fields[name] == self.follows(name):
                del fields[name]
        return fields

    def fixed_fields(self) -> dict[str, Any]:
        """Return the fields other than the lengths. Problems that agree in these share their results."""
        return {name: value for name, value in self.own_fields().items() if name not in self.lengths}

    @property
    def key(self) -> str:
        """The problem as it is typed on the command line, such as `gemm m=8 n=8 k=8 dtype=f32`.

        Fields at their default are left out, so that a field added later leaves stored keys as they are.
        """
        defaults = _defaults(type(self))
        words = [f"{name}={value}" for name, value in self.own_fields().items() if value != defaults.get(name, value)]
        return " ".join([self.op, *words, f"dtype={self.dtype}"])

    def __str__(self) -> str:
        return self.key

    @property
    def span_bytes(self) -> int:
        return sum(operand.span_bytes for operand in self.operands())

    @property
    def _rough_bytes(self) -> float:
        """At least `span_bytes`, and quicker to work out."""
        return math.inf

    @property
    def moved_bytes(self) -> int:
        """The least traffic to memory: every operand once, and one that is updated twice."""
        return sum(operand.size_bytes * (1 + operand.updated) for operand in self.operands())

    @property
    def arithmetic(self) -> str:
        """The type whose peak rate limits the problem."""
        return self.dtype

    def variables(self) -> dict[str, Any]:
        """Return the values that the expressions in a user's kernel file can name."""
        return {name: value for name, value in self.__dict__.items() if name != "op"}

    @property
    @abstractmethod
    def flops(self) -> int:
        """The number of floating-point operations."""

    @abstractmethod
    def operands(self) -> tuple[Operand, ...]:
        """Return the inputs, then the outputs, of which there is at least one. One updated in place is an output."""

    def inputs(self) -> tuple[Operand, ...]:
        """Return the operands that a kernel reads, those updated in place included."""
        return tuple(each for each in self.operands() if each.updated or not each.output)

    def outputs(self) -> tuple[Operand, ...]:
        """Return the operands that a kernel writes."""
        return tuple(each for each in self.operands() if each.output)

    @property
    @abstractmethod
    def sizes(self) -> tuple[str, ...]:
        """The fields that probes vary."""

    def resized(self, sizes: Mapping[str, int]) -> Self:
        """Return the problem with other sizes and the same options."""
        return self.model_validate({**self.own_fields(), **sizes})

    def simplified(self) -> Self | None:
        """A problem with fewer options whose configs suit this one, and take nearly as long on it; or None."""
        return None

    def stand_in(self) -> Self:
        """The substitute problem on which a built-in config is checked before a direct call runs it on this one."""
        return self


@cache
def _defaults(operation: type[Problem]) -> dict[str, Any]:
    """Return the defaults of the fields that a key may list between `op` and `dtype`."""
    return {name: field.default for name, field in operation.model_fields.items() if name not in ("op", "dtype")}


P = TypeVar("P", bound=Problem)
