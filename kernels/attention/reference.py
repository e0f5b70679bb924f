"""Attention's test inputs, its float64 reference and the sizes at which it is probed."""

from collections.abc import Iterator, Mapping, Sequence

from tilewright.kernels.attention import softmax, stress
from tilewright.kernels.attention.problem import MAX_HEAD_DIM, Attention
from tilewright.kernels.draws import Draws
from tilewright.kernels.dtypes import Array, ArrayModule
from tilewright.kernels.reference import Case, Expected, Reference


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

    def probe_limits(self) -> Mapping[str, int | Sequence[int]]:
        problem = self.problem
        groups = (1, 2, 7 if problem.max_bias else 3)  # slopes follow a second rule past a power of two
        return {
            "q_len": 1200,
            "kv_len": 10_000,
            "head_dim": MAX_HEAD_DIM,
            **({"v_dim": MAX_HEAD_DIM} if problem.v_dim != problem.head_dim else {}),
            "q_heads": tuple(problem.group * count for count in groups),
            **({"batch": (1, 2)} if problem.batch > 1 else {}),
        }

    def probe_sizes(self, tiles: Mapping[str, Sequence[int]]) -> Iterator[Mapping[str, int]]:
        """The widest head, and many heads beside several tiles of queries and keys."""
        limits = self.probe_limits()
        least = {name: limit[0] for name, limit in limits.items() if not isinstance(limit, int)}
        most = {name: limit[-1] for name, limit in limits.items() if not isinstance(limit, int)}
        widths = [name for name in ("head_dim", "v_dim") if name in limits]
        yield from ({**least, "q_len": 5, "kv_len": 37, name: MAX_HEAD_DIM} for name in widths)
        yield {**most, "q_len": 37, "kv_len": 97}
