"""The types and the scales of a matrix product, which plain and grouped GEMMs share."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from tilewright.kernels.dtypes import FP8, DType, canonical
from tilewright.kernels.plan import ceil_div
from tilewright.kernels.problem import Operand, lowercase

BLOCK = 128  # a block scale covers 1×128 of A, or 128×128 of B

InputType = Annotated[Literal["f16", "bf16", "f32", "f64", "e4m3", "e5m2"], BeforeValidator(canonical)]
OutputType = Annotated[DType, Field(description="The type of C: as `dtype` by default, and bf16 for FP8.")]
Scale = Annotated[
    Literal["none", "tensor", "row", "block"],
    BeforeValidator(lowercase),
    Field(
        description="FP8's scales: `tensor` (the default); `row`, one for each row of A and column of B; "
        "or `block`, 1×128 in A and 128×128 in B."
    ),
]


def unset() -> Any:
    """Stand in for a default that follows `dtype`. A constant would be left out of a key even where it differs."""


def default_types(dtype: str) -> dict[str, str]:
    """Return the `out_dtype` and the `scale` that go with a type."""
    return {"out_dtype": "bf16", "scale": "tensor"} if dtype in FP8 else {"out_dtype": dtype, "scale": "none"}


def verify_types(dtype: str, out_dtype: str, scale: str) -> None:
    """Raise ValueError if the three do not go together."""
    if scale != "none" and dtype not in FP8:
        raise ValueError(f"scale={scale} does not go with dtype={dtype}: only e4m3 and e5m2 have scales")
    if (dtype == "f64") != (out_dtype == "f64"):
        raise ValueError(f"out_dtype={out_dtype} does not go with dtype={dtype}: f64 goes only with f64")


def scale_operands(scale: str, a: tuple[int, int, int], b: tuple[int, int, int]) -> tuple[Operand, ...]:
    """Return the scales of A, whose shape is [matrices, m, k], and of B, whose shape is [matrices, k, n].

    Each has as many dimensions as its operand. Block scales lie column by column, as cuBLAS and DeepGEMM want them.
    """
    if scale == "none":
        return ()
    (_, m, k), n = a, b[2]
    sides = {
        "tensor": ((1, 1), (1, 1)),
        "row": ((m, 1), (1, n)),
        "block": ((m, ceil_div(k, BLOCK)), (ceil_div(k, BLOCK), ceil_div(n, BLOCK))),
    }[scale]
    return tuple(
        Operand(name, "f32", (matrices, rows, columns), (rows * columns, 1, rows))
        for name, matrices, (rows, columns) in zip(("scale_a", "scale_b"), (a[0], b[0]), sides, strict=True)
    )
