"""Fused attention, forward."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field

from tilewright.kernels.dtypes import DType
from tilewright.kernels.problem import Flag, Operand, Problem, Size, lowercase

MAX_HEAD_DIM = 576
HeadSize = Annotated[Size, Field(le=MAX_HEAD_DIM)]


class Attention(Problem):
    """softmax(x + slope[head]·mask)·V, where x = q·k/√head_dim, or softcap·tanh(x/softcap) with a softcap.

    The causal mask aligns bottom-right. A sink is one more logit for each head, in the denominator only.
    A fully masked row gives zeros. Query head h reads KV head h div (q_heads / kv_heads).
    """

    op: Literal["attention"] = "attention"
    batch: Size = 1
    q_heads: Size
    kv_heads: Size = Field(default_factory=int, description="As `q_heads` by default.")
    q_len: Size
    kv_len: Size
    head_dim: HeadSize
    v_dim: HeadSize = Field(default_factory=int, description="As `head_dim` by default.")
    dtype: DType = "f32"
    causal: Flag = 0
    mask: Flag = Field(0, description="An additive [q_len, kv_len] mask in `dtype`: any finite value or −inf.")
    max_bias: float = Field(0.0, ge=0, le=1000, description="Gives each head an ALiBi slope on the mask.")
    softcap: float = Field(0.0, ge=0, le=1e6)
    sinks: Flag = 0
    layout: Annotated[Literal["bhsd", "bshd"], BeforeValidator(lowercase)] = "bhsd"

    derived = ("kv_heads", "v_dim")
    lengths = ("batch", "q_len", "kv_len")

    def fixed_fields(self) -> dict[str, Any]:
        """Both layouts run the same code. A single query is a kind of its own, from which causality hides nothing."""
        fields = {name: value for name, value in super().fixed_fields().items() if name != "layout"}
        return fields | {"q_len": 1, "causal": 0} if self.q_len == 1 else fields

    def follows(self, field: str) -> Any:
        return {"kv_heads": self.q_heads, "v_dim": self.head_dim}[field]

    def verify(self) -> None:
        if self.q_heads % self.kv_heads:
            raise ValueError(f"q_heads={self.q_heads} is not divisible by kv_heads={self.kv_heads}")

    @property
    def group(self) -> int:
        """Query heads to a KV head."""
        return self.q_heads // self.kv_heads

    def slopes(self) -> list[float]:
        """Each query head's factor on the mask: 1 without `max_bias`."""
        power = 1 << (self.q_heads.bit_length() - 1)
        steps = (head + 1 if head < power else head - power + 0.5 for head in range(self.q_heads))
        return [2.0 ** (-self.max_bias * step / power) for step in steps]

    @property
    def flops(self) -> int:
        pairs = self.q_len * self.kv_len
        if self.causal:
            rows = min(self.q_len, self.kv_len)
            pairs = rows * self.kv_len - rows * (rows - 1) // 2
        return 2 * self.batch * self.q_heads * pairs * (self.head_dim + self.v_dim)

    def _heads(self, name: str, heads: int, length: int, width: int) -> Operand:
        inner = (length * width, width) if self.layout == "bhsd" else (width, heads * width)
        shape = (self.batch, heads, length, width)
        return Operand(name, self.dtype, shape, (heads * length * width, *inner, 1), output=name == "out")

    def operands(self) -> tuple[Operand, ...]:
        """Shapes and strides are in the order batch, head, position, width, whatever the layout."""
        return (
            self._heads("q", self.q_heads, self.q_len, self.head_dim),
            self._heads("k", self.kv_heads, self.kv_len, self.head_dim),
            self._heads("v", self.kv_heads, self.kv_len, self.v_dim),
            *([Operand("mask", self.dtype, (self.q_len, self.kv_len), (self.kv_len, 1))] if self.mask else []),
            *([Operand("sinks", "f32", (self.q_heads,), (1,))] if self.sinks else []),
            self._heads("out", self.q_heads, self.q_len, self.v_dim),
        )

    @property
    def sizes(self) -> tuple[str, ...]:
        return ("q_len", "kv_len", "q_heads", "head_dim", *(("batch",) if self.batch > 1 else ()))

    def resized(self, sizes: Mapping[str, int]) -> Self:
        """Heads stay in groups of the same size."""
        q_heads = sizes.get("q_heads", self.q_heads)
        return super().resized({**sizes, "kv_heads": max(1, q_heads // self.group)})
