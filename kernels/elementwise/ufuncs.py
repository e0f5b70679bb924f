"""Computes a formula with NumPy's or CuPy's functions, for the baselines."""

from collections.abc import Mapping
from typing import Any

from tilewright.kernels.dtypes import Array, ArrayModule
from tilewright.kernels.elementwise.formula import Formula, Step, Term


def apply(formula: Formula, arrays: Mapping[str, Array], constant: type[Any], xp: ArrayModule) -> None:
    """Compute the formula, whose last step writes straight into the output. `constant` is the arrays' scalar type."""

    def value(term: Term, **destination: Array) -> Any:
        if isinstance(term, Step):
            return getattr(xp, term.function)(*map(value, term.arguments), **destination)
        return arrays[term] if isinstance(term, str) else constant(term)

    out = arrays[formula.output]
    if isinstance(formula.term, Step):
        value(formula.term, out=out)
    else:
        out[...] = value(formula.term)
