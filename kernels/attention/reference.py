"""Attention's test inputs, its float64 reference and the sizes at which it is probed."""

from collections.abc import Iterator, Mapping, Sequence

from tilewright.kernels.attention import softmax, stress
from tilewright.kernels.attention.problem import MAX_HEAD_DIM, Attention
from tilewright.kernels.draws import Draws
from tilewright.kernels.dtypes import Array, ArrayModule
from tilewright.kernels.edges import edge_sizes
from tilewright.kernels.reference import Case, Expected, Reference

_LENGTHS = (
    (1, 1), (1, 131), (67, 1), (3, 7), (37, 97), (97, 37), (64, 64), (65, 65), (128, 256), (5, 1031), (263, 521),
    (2, 8209),
)  # fmt: skip
_HEAD_DIMS = (1, MAX_HEAD_DIM, 7, 256, 31, 64, 65, 111, 128, 40, 16)


class AttentionReference(Reference[Attention]):
    def cases(self) -> tuple[Case, ...]:
        problem = self.problem
        masks = ["masked rows", "masked blocks"] if problem.mask else []
        kinds = ["random", *masks, "late maximum", "large logits", "negative logits"]
        return tuple(Case(kind) for kind in kinds)

    def inputs(self, case: Case, draws: Draws) -> Mapping[str, Array]:
        problem = self.problem
        return stress.inputs(problem.operands(), case.kind, draws)

    def expected(self, case: Case, inputs: Mapping[str, Array], xp: ArrayModule) -> Mapping[str, Expected]:
        problem = self.problem
        scoring = softmax.Scoring(problem.dtype, bool(problem.causal), problem.softcap, problem.slopes())
        return {"out": softmax.attend(xp, inputs, scoring)}

    def probe_sizes(self, tiles: Mapping[str, Sequence[int]]) -> Iterator[Mapping[str, int]]:
        problem = self.problem
        fixed = ({"q_len": q_len, "kv_len": kv_len} for q_len, kv_len in _LENGTHS)
        edges = edge_sizes({name: tiles[name] for name in ("q_len", "kv_len")}, longest=1100)
        for index, lengths in enumerate((*fixed, *edges)):
            head_dim = problem.head_dim if index % 2 else _HEAD_DIMS[index // 2 % len(_HEAD_DIMS)]
            groups = (1, 7 if problem.max_bias else 3, 2)[index % 3]  # slopes follow a second rule past a power of two
            sizes = {**lengths, "q_heads": problem.group * groups, "head_dim": head_dim}
            if problem.v_dim != problem.head_dim and index % 2 == 0:
                sizes["v_dim"] = _HEAD_DIMS[(index // 2 + 2) % len(_HEAD_DIMS)]
            yield {**sizes, "batch": 1 + index % 2} if problem.batch > 1 else sizes
