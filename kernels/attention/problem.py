"""Fused attention, forward."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field

from tilewright.kernels.attention import reference, stress
from tilewright.kernels.draws import Draws
from tilewright.kernels.dtypes import Array, ArrayModule, DType
from tilewright.kernels.edges import edge_sizes
from tilewright.kernels.problem import Case, Expected, Flag, Operand, Problem, Size, lowercase

MAX_HEAD_DIM = 576
HeadSize = Annotated[Size, Field(le=MAX_HEAD_DIM)]

_LENGTHS = (
    (1, 1), (1, 131), (67, 1), (3, 7), (37, 97), (97, 37), (64, 64), (65, 65), (128, 256), (5, 1031), (263, 521),
    (2, 8209),
)  # fmt: skip
_HEAD_DIMS = (1, MAX_HEAD_DIM, 7, 256, 31, 64, 65, 111, 128, 40, 16)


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

    def cases(self) -> tuple[Case, ...]:
        masks = ["masked rows", "masked blocks"] if self.mask else []
        kinds = ["random", *masks, "late maximum", "large logits", "negative logits"]
        return tuple(Case(kind) for kind in kinds)

    def inputs(self, case: Case, draws: Draws) -> Mapping[str, Array]:
        return stress.inputs(self.operands(), case.kind, draws)

    def expected(self, case: Case, inputs: Mapping[str, Array], xp: ArrayModule) -> Expected:
        scoring = reference.Scoring(self.dtype, bool(self.causal), self.softcap, self.slopes())
        return reference.attend(xp, inputs, scoring)

    @property
    def sizes(self) -> tuple[str, ...]:
        return ("q_len", "kv_len", "q_heads", "head_dim", *(("batch",) if self.batch > 1 else ()))

    def probe_sizes(self, tiles: Mapping[str, Sequence[int]]) -> Iterator[Mapping[str, int]]:
        fixed = ({"q_len": q_len, "kv_len": kv_len} for q_len, kv_len in _LENGTHS)
        edges = edge_sizes({name: tiles[name] for name in ("q_len", "kv_len")}, longest=1100)
        for index, lengths in enumerate((*fixed, *edges)):
            head_dim = self.head_dim if index % 2 else _HEAD_DIMS[index // 2 % len(_HEAD_DIMS)]
            groups = (1, 7 if self.max_bias else 3, 2)[index % 3]  # slopes follow a second rule past a power of two
            sizes = {**lengths, "q_heads": self.group * groups, "head_dim": head_dim}
            if self.v_dim != self.head_dim and index % 2 == 0:
                sizes["v_dim"] = _HEAD_DIMS[(index // 2 + 2) % len(_HEAD_DIMS)]
            yield {**sizes, "batch": 1 + index % 2} if self.batch > 1 else sizes

    def resized(self, sizes: Mapping[str, int]) -> Self:
        """Heads stay in groups of the same size."""
        q_heads = sizes.get("q_heads", self.q_heads)
        return super().resized({**sizes, "kv_heads": max(1, q_heads // self.group)})
