"""Element types: their spellings, their precision, and their bits, for NumPy and CuPy alike."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BeforeValidator

Array: TypeAlias = Any  # a NumPy or a CuPy array
ArrayModule: TypeAlias = Any  # numpy or cupy


@dataclass(frozen=True)
class Format:
    """The precision and range of a floating-point type."""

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
    "e4m3": Format("uint8", 1, 4, -6, 448.0),
    "e5m2": Format("uint8", 1, 3, -14, 57344.0),
}
FP8 = ("e4m3", "e5m2")
# The integer types, each with its name in NumPy.
INTEGERS = {
    f"{sign}{bits}": f"{name}{bits}" for sign, name in (("i", "int"), ("u", "uint")) for bits in (8, 16, 32, 64)
}

_SPELLINGS = {
    "f16": ("fp16", "float16", "half"),
    "bf16": ("bfloat16", "bfp16"),
    "f32": ("fp32", "float32", "float", "single"),
    "f64": ("fp64", "float64", "double"),
    "e4m3": ("e4m3fn", "fp8_e4m3", "f8_e4m3", "f8e4m3", "float8_e4m3", "float8_e4m3fn"),
    "e5m2": ("fp8_e5m2", "f8_e5m2", "f8e5m2", "float8_e5m2"),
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
    """Return the bytes of one element."""
    return int(dtype[1:]) // 8 if dtype in INTEGERS else FORMATS[dtype].size_bytes


def storage_of(dtype: str) -> str:
    """Return the NumPy type that holds an element's bits."""
    return INTEGERS.get(dtype) or FORMATS[dtype].storage


def encode(xp: ArrayModule, values: Array, dtype: str) -> Array:
    """Round to nearest even, into the type's storage. bf16 and FP8 are kept as bits, so they need no library."""
    if dtype in FP8:
        return _encode_fp8(xp, xp.ascontiguousarray(values, dtype="float32"), FORMATS[dtype])
    if dtype != "bf16":
        return values.astype(storage_of(dtype), copy=False)
    bits = xp.ascontiguousarray(values, dtype="float32").view("uint32")
    return ((bits + (((bits >> 16) & 1) + 0x7FFF)) >> 16).astype("uint16")


def _encode_fp8(xp: ArrayModule, values: Array, form: Format) -> Array:
    """Round to FP8. Values beyond the type's range become its largest, as in a quantiser."""
    kept, size = form.precision_bits - 1, xp.minimum(xp.abs(values), form.largest)
    bits, dropped = size.view("uint32"), 23 - kept
    normal = (bits + ((bits >> dropped) & 1) + (2 ** (dropped - 1) - 1)) >> dropped
    normal -= (126 + form.min_exponent) << kept
    subnormal = xp.rint(xp.fmin(size, 1.0) * 2.0 ** (kept - form.min_exponent)).astype("uint32")
    code = xp.where(size < 2.0**form.min_exponent, subnormal, normal).astype("uint8")
    return code | xp.isnan(values).astype("uint8") * 0x7F | xp.signbit(values).astype("uint8") << 7


def decode(stored: Array, dtype: str) -> Array:
    """Return a copy of stored elements as float64. Integers keep their type, since float64 cannot hold 64 bits."""
    if dtype in INTEGERS:
        return stored.copy(order="C")
    if dtype == "e5m2":  # the upper half of an f16
        stored = (stored.astype("uint16", order="C") << 8).view("float16")
    elif dtype == "e4m3":  # in an f16's bits it is 2^8 times too small. Only the last code of each sign is a NaN
        bits = stored.astype("uint16", order="C")
        size = bits & 0x7F
        return ((bits & 0x80) << 8 | size << 7 | ((size + 1) & 0x80) << 7).view("float16").astype("float64") * 2.0**8
    elif dtype == "bf16":
        stored = (stored.astype("uint32", order="C") << 16).view("float32")
    return stored.astype("float64", order="C")
