"""Disturbs a reference as rounding would: its inputs, and the inexact results of the NumPy functions that it calls.

Perturbing inputs alone misses a cancellation within a formula. `1 + tanh(x)` at −5 hardly depends on `x`, yet in f32 it
has lost every digit. So the arrays that a perturbed run gets also perturb what is computed from them, which is known as
Monte Carlo arithmetic.
"""

import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from tilewright.kernels.dtypes import Array

# These select or copy their operands, and so never round.
_EXACT = frozenset(
    {"maximum", "minimum", "fmax", "fmin", "clip", "absolute", "fabs", "negative", "positive", "copysign", "conjugate"}
)
# In float64 too these reach a round number long before the true function does.
_SATURATING = re.compile(r"tanh|erfc?|exp|expm1|expit|ndtr|cosh?|.*\(vectorized\)")
# These round, but compute on plain arrays within.
_ROUNDING_FUNCTIONS = frozenset(
    {"outer", "dot", "vdot", "inner", "tensordot", "einsum", "kron", "convolve", "correlate", "interp", "norm"}
)
_PERIOD = 131_071  # a prime. Longer arrays repeat the noise, which is much cheaper than drawing it
_CONSTRUCTORS = ("arange", "linspace")


class Perturbation:
    """One run's relative errors: `size` times noise of variance near 1. Equal seeds give the same noise at any size."""

    def __init__(self, size: float, seed: int | None) -> None:
        """With no seed, every error is `size` itself, as when rounding pushes many values across an edge one way."""
        self._size, self._generator = size, None if seed is None else np.random.default_rng(seed)

    def of(self, values: Array) -> Array:
        """Return a perturbed copy of float64 values."""
        if not self._generator:
            return values * (1 + self._size)
        return _scaled(values, _factors(self._generator, min(values.size, _PERIOD), self._size))

    def number(self, value: float) -> float:
        """Return a float that perturbs what is computed from it and other numbers, as in `1 - beta**step`."""

        def perturbing(name: str) -> Callable[[float, Any], Any]:
            def operator(own: float, other: Any) -> Any:
                result = getattr(float, name)(own, other)
                return Number(self.of(np.array([result])).item()) if isinstance(result, float) else result

            return operator

        names = (f"__{side}{name}__" for name in ("add", "sub", "mul", "truediv", "pow") for side in ("", "r"))
        Number: type[float] = type("Number", (float,), {name: perturbing(name) for name in names})
        return Number(value)

    @contextmanager
    def arithmetic(self) -> Iterator[Callable[[Any], Any]]:
        """Yield a function that makes an array perturb all that is computed from it.

        Positions and grids are built inside a reference, so within the block `np.arange` and `np.linspace` give
        such arrays too. Nothing else in a worker runs meanwhile.
        """
        wrap = _wrapper(self.of)
        originals = {name: getattr(np, name) for name in _CONSTRUCTORS}
        for name, original in originals.items():
            setattr(np, name, lambda *args, _original=original, **options: wrap(_original(*args, **options)))
        try:
            yield wrap
        finally:
            for name, original in originals.items():
                setattr(np, name, original)


def input_perturbation(size: float, seed: int) -> Callable[[Array], Array]:
    """Return a function that perturbs each input of one run in turn, with noise that is drawn once for all draws."""
    positions = itertools.count()
    return lambda values: _scaled(values, _kept_factors(size, seed, next(positions)))


@lru_cache(maxsize=64)
def _kept_factors(size: float, seed: int, position: int) -> Array:
    return _factors(np.random.default_rng([seed, position]), _PERIOD, size)


def _factors(generator: np.random.Generator, count: int, size: float) -> Array:
    """Return 1 plus noise from 0.5 to 1.4 times `size`, so that one dominant term always shows in a slope."""
    noise = generator.random(count) - 0.5
    return 1 + (1.8 * noise + np.copysign(0.5, noise)) * size


def _scaled(values: Array, factors: Array) -> Array:
    flat, result, whole = values.ravel(), np.empty(values.size), values.size - values.size % _PERIOD
    if whole:
        np.multiply(flat[:whole].reshape(-1, _PERIOD), factors, out=result[:whole].reshape(-1, _PERIOD))
    np.multiply(flat[whole:], factors[: flat.size - whole], out=result[whole:])
    return result.reshape(values.shape)


def tilted(values: Array, size: float) -> Array:
    """Return the values raised by a share that grows with their position, which breaks every tie the same way."""
    return values + np.abs(values) * np.linspace(0, size, values.size).reshape(values.shape)


def _wrapper(perturbed: Callable[[Array], Array]) -> Callable[[Any], Any]:
    def wrap(value: Any) -> Any:
        return value.view(Perturbed) if type(value) is np.ndarray else value

    def plain(value: Any) -> Any:
        return value.view(np.ndarray) if isinstance(value, Perturbed) else value

    class Perturbed(np.ndarray):
        def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
            targets = options.pop("out", ())
            options = {name: plain(value) for name, value in options.items()}
            if targets:
                options["out"] = tuple(map(plain, targets))
            operands = tuple(map(plain, operands))
            # 1 + 1e-20 and 500 * 0.001 give round numbers, but not exact ones.
            basic = method == "__call__" and ufunc in (np.add, np.subtract, np.multiply)
            exact = _in_f32(operands[0]) & _in_f32(operands[1]) if basic else not _SATURATING.fullmatch(ufunc.__name__)
            result = getattr(ufunc, method)(*operands, **options)
            if isinstance(result, np.ndarray) and ufunc.__name__ not in _EXACT and _holds_floats(result):
                values = result.astype("float64", copy=False)
                np.copyto(result, perturbed(values), where=~(_in_f32(values) & exact) & options.get("where", True))
                if ufunc in (np.logaddexp, np.logaddexp2) and method != "__call__":  # a maximum plus a logarithm
                    result += perturbed(np.ones(result.shape)) - 1
            return targets[0] if len(targets) == 1 else wrap(result)

        def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Any:
            result = super().__array_function__(function, types, operands, options)
            rounds = function.__name__ in _ROUNDING_FUNCTIONS and isinstance(result, np.ndarray)
            if rounds and result.dtype == "float64" and not all(_in_f32(each).all() for each in (*operands, result)):
                result = perturbed(plain(result))
            return wrap(result)

    return wrap


def _in_f32(values: Any) -> Array:
    """Return which elements f32 can hold. Such results are taken as exact, like counts and indices kept as floats."""
    values = np.asarray(values)
    return values.astype("float32") == values if values.dtype == "float64" else np.True_


def _holds_floats(array: Array) -> bool:
    """`np.vectorize(math.erf)` gives an array of objects."""
    return bool(array.dtype == "float64" or (array.dtype == object and array.size and type(array.flat[0]) is float))
