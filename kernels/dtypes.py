"""Element types: their spellings, their precision, and their bits, for NumPy and CuPy alike."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BeforeValidator

Array: TypeAlias = Any  # a NumPy or a CuPy array
ArrayModule: TypeAlias = Any  # numpy or cupy


@dataclass(frozen=True)
class Format:
    storage: str  # the NumPy type that holds the bits
    size_bytes: int
    precision_bits: int
    min_exponent: int  # of the smallest normal number
    largest: float

    @property
    def roundoff(self) -> float:
        """The largest relative error of rounding to nearest."""
        return 2.0**-self.precision_bits


FORMATS = {
    "f16": Format("float16", 2, 11, -14, 65504.0),
    "bf16": Format("uint16", 2, 8, -126, 3.3895313892515355e38),
    "f32": Format("float32", 4, 24, -126, 3.4028234663852886e38),
    "f64": Format("float64", 8, 53, -1022, 1.7976931348623157e308),
}
# The integer types, each with its name in NumPy.
INTEGERS = {
    f"{sign}{bits}": f"{name}{bits}" for sign, name in (("i", "int"), ("u", "uint")) for bits in (8, 16, 32, 64)
}

_SPELLINGS = {
    "f16": ("fp16", "float16", "half"),
    "bf16": ("bfloat16", "bfp16"),
    "f32": ("fp32", "float32", "float", "single"),
    "f64": ("fp64", "float64", "double"),
    **{name: (storage, f"{storage}_t") for name, storage in INTEGERS.items()},
}
_CANONICAL = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}


def canonical(spelling: object) -> object:
    """Turn `FP16`, `half` or `torch.float16` into `f16`; leave the unknown for validation to refuse."""
    if not isinstance(spelling, str):
        return spelling
    word = spelling.strip().lower().removeprefix("torch.")
    return _CANONICAL.get(word, word)


DType = Annotated[Literal["f16", "bf16", "f32", "f64"], BeforeValidator(canonical)]
AnyDType = Annotated[
    Literal["f16", "bf16", "f32", "f64", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"],
    BeforeValidator(canonical),
]


def size_of(dtype: str) -> int:
    return int(dtype[1:]) // 8 if dtype in INTEGERS else FORMATS[dtype].size_bytes


def storage_of(dtype: str) -> str:
    """The NumPy type that holds the bits."""
    return INTEGERS.get(dtype) or FORMATS[dtype].storage


def encode(xp: ArrayModule, values: Array, dtype: str) -> Array:
    """Round to nearest even, into the type's storage. bf16 is kept as bits, so it needs no library or header."""
    if dtype != "bf16":
        return values.astype(storage_of(dtype), copy=False)
    bits = xp.ascontiguousarray(values, dtype="float32").view("uint32")
    return ((bits + (((bits >> 16) & 1) + 0x7FFF)) >> 16).astype("uint16")


def decode(stored: Array, dtype: str) -> Array:
    """A copy of stored elements as float64. Integers keep their type, since float64 cannot hold all of 64 bits."""
    if dtype in INTEGERS:
        return stored.copy(order="C")
    if dtype == "bf16":
        stored = (stored.astype("uint32", order="C") << 16).view("float32")
    return stored.astype("float64", order="C")
