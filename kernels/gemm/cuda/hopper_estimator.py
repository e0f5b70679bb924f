"""Estimates many configs of the Hopper family on many problems at once, for choosing one without timing it."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from tilewright.kernels.device import Device
from tilewright.kernels.dtypes import Array
from tilewright.kernels.family import Config
from tilewright.kernels.gemm.cuda.cost_constants import Rates
from tilewright.kernels.gemm.cuda.hopper_cost import Estimate, passes_us, repacking
from tilewright.kernels.gemm.cuda.hopper_cost_terms import Sizes, Terms
from tilewright.kernels.gemm.cuda.vectorised_cost import LONGEST_US, stacked
from tilewright.kernels.grouped_gemm.problem import AnyGemm

_Rule = Callable[[AnyGemm, Config, Device], bool]


class Estimator:
    """Takes dense problems, and gives a row for each. Configs that do not compile for one get infinity."""

    def __init__(self, configs: Sequence[Config], device: Device, rates: Rates, compiles: _Rule) -> None:
        self._configs, self._device, self._rates, self._compiles = configs, device, rates, compiles
        self._by_form: dict[Hashable, _Compiling] = {}

    def __call__(self, problems: Sequence[AnyGemm]) -> Array | None:
        if any(problem.groups for problem in problems):
            return None
        rows: dict[Hashable, list[int]] = {}
        for row, problem in enumerate(problems):
            rows.setdefault(_form_of(problem), []).append(row)
        times_us = np.full((len(problems), len(self._configs)), np.inf, np.float32)
        for form, own in rows.items():
            like = problems[own[0]]
            if form not in self._by_form:
                compiling = [self._compiles(like, each, self._device) for each in self._configs]
                self._by_form[form] = _Compiling(like, self._configs, compiling, self._device, self._rates)
            if (configs := self._by_form[form]).any:
                times_us[own] = configs.times_us([problems[row] for row in own])
        return times_us


class _Compiling:
    """The configs on problems of one form. One that compiles stands in for each that does not."""

    def __init__(
        self, like: AnyGemm, configs: Sequence[Config], compiling: Sequence[bool], device: Device, rates: Rates
    ) -> None:
        self._device, self._rates, self.any = device, rates, any(compiling)
        if not self.any:
            return
        configs = [each if ok else configs[compiling.index(True)] for each, ok in zip(configs, compiling, strict=True)]
        self._terms = stacked([Terms(like, each, device, rates.wgmma) for each in configs])
        self._excluded = np.where(compiling, 0, np.inf).astype(np.float32)
        passes = [(each["SLICES"], *repacking(each)) for each in configs]
        _, firsts, example_of = np.unique(passes, return_index=True, return_inverse=True, axis=0)
        # A config for each kind of further launches, and each config's kind.
        self._examples, self._example_of = [configs[first] for first in firsts], example_of.ravel()
        self._without_passes: set[tuple[int, int]] = set()

    def times_us(self, problems: Sequence[AnyGemm]) -> Array:
        device, rates = self._device, self._rates
        passes = np.array(list(map(self._passes_us, problems)), np.float32)
        sizes = stacked([Sizes(problem, device, rates.wgmma) for problem in problems], column=True)
        with np.errstate(over="ignore", invalid="ignore"):
            estimate = Estimate(problems[0], sizes, self._terms, device, rates, np)
            times_us = estimate.total_us(passes.take(self._example_of, axis=1)) + estimate.drift_us(rates.wgmma_drift)
        return np.fmin(times_us, LONGEST_US) + self._excluded

    def _passes_us(self, problem: AnyGemm) -> list[float]:
        """Whether there are further launches depends only on the form and on how the rows are aligned."""
        if (alignment := (problem.lda % 16, problem.ldb % 16)) in self._without_passes:
            return [0.0] * len(self._examples)
        if not any(times_us := [passes_us(problem, each, self._rates) for each in self._examples]):
            self._without_passes.add(alignment)
        return times_us


def _form_of(problem: AnyGemm) -> Hashable:
    """Return all of a dense problem that `Block` and `Terms` depend on."""
    types = problem.dtype, problem.compute, problem.out_dtype, problem.scale, problem.layout
    return *types, problem.bias, problem.activation, problem.residual, problem.gated and problem.n % 16 == 0
