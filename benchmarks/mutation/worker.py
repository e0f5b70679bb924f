"""The product's worker, with two more ways to run a kernel: under one `allclose`, and on a dense sweep."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.mutation import allclose
from tilewright.kernels.correctness.random_inputs import Draws
from tilewright.kernels.correctness.reference import Case, Expected, Reference
from tilewright.kernels.dtypes import FORMATS, Array, ArrayModule
from tilewright.kernels.plan import Build, Plan
from tilewright.runners.faults import Fault
from tilewright.runners.local_device import LocalDevice
from tilewright.runners.process.child import Child
from tilewright.runners.process.step_deadlines import Step, begin_step
from tilewright.runners.worker.probes import Probe
from tilewright.runners.worker.problem_buffers import ProblemBuffers
from tilewright.runners.worker.worker import Worker

SAME_BITS, ROUNDING = "same bits", "within the bound"

_SCALES = range(-60, 61)  # powers of two
_DRAWS = 16


class MutationWorker(Worker):
    def code_of(self, build: Build, plan: Plan) -> str | None:
        """Compile a kernel, and return a hash of its machine code. Raises Fault."""
        self.load(build, None)
        return self._backend.code_digest(self._programs[build.digest], plan)

    def passes_allclose(self, build: Build, plan: Plan) -> bool:
        self.load(build, None)
        begin_step(Step())
        deadline_s = self._setup.kernel_deadline_s(self._setup.problem, self._device)
        return allclose.passes(
            self._backend, self._cache.tuned.reference, self._programs[build.digest], plan, deadline_s
        )

    def sweep(self, original: Build, mutants: Sequence[Build], tuned: Probe, sizes: Sequence[Probe]) -> list[str]:
        """Run the mutants beside the original, and say of each how it differs at worst: not at all, or where."""
        for build in (original, *mutants):
            self.load(build, None)
        verdicts = dict.fromkeys(mutants, SAME_BITS)
        for probe, operands, case in self._dense(tuned, sizes):
            try:
                right = self._bind(self._programs[original.digest], operands, probe.plan).run(case)
            except Fault:
                if isinstance(operands.reference, _Scaled):  # the original's own steps overflow there
                    continue
                raise
            for build in (build for build, verdict in verdicts.items() if verdict in (SAME_BITS, ROUNDING)):
                try:
                    got = self._bind(self._programs[build.digest], operands, probe.plan).run(case)
                    if not operands.identical(got, right):
                        verdicts[build] = ROUNDING
                except Fault as fault:
                    verdicts[build] = f"wrong on {probe.problem}, {case.kind}: {fault.message}"
        return [verdicts[build] for build in mutants]

    def _dense(self, tuned: Probe, sizes: Sequence[Probe]) -> Iterator[tuple[Probe, ProblemBuffers, Case]]:
        """Each size with random inputs and one other kind, then the tuned size with many draws and every scale."""
        draws, own = Draws(self._backend.xp, self._setup.seed + 100), self._cache.tuned.reference
        for turn, probe in enumerate(sizes):
            begin_step(Step())
            operands = ProblemBuffers(self._backend, self._cache.reference_of(probe.problem), draws)
            first, *others = operands.reference.cases()
            yield from ((probe, operands, case) for case in (first, others[turn % len(others)]))
        for _, case in product(range(_DRAWS), own.cases()):
            yield tuned, ProblemBuffers(self._backend, own, draws), case
        names = [each.name for each in own.problem.inputs() if each.dtype in FORMATS and each.name in own.free_inputs()]
        for scaled, power in product(dict.fromkeys([tuple(names), *((name,) for name in names)]), _SCALES):
            yield tuned, ProblemBuffers(self._backend, _Scaled(own, scaled, power), draws), Case("scaled")


def start_worker(local: LocalDevice) -> Child[MutationWorker]:
    """Return a worker process that can import this package, which is not installed."""
    paths = [str(Path(__file__).parents[2]), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, dict.fromkeys(paths)))
    return Child(partial(MutationWorker, local))


class _Scaled(Reference[Any]):
    """Random inputs, of which some are multiplied by a power of two."""

    def __init__(self, plain: Reference[Any], names: Sequence[str], power: int) -> None:
        super().__init__(plain.problem)
        self._plain, self._names, self._power, self.pointwise = plain, names, power, plain.pointwise

    def inputs(self, case: Case, draws: Draws) -> Mapping[str, Array]:
        drawn = dict(self._plain.inputs(self._plain.cases()[0], draws))
        return drawn | {name: drawn[name] * 2.0**self._power for name in self._names}

    def expected(self, case: Case, inputs: Mapping[str, Array], xp: ArrayModule) -> Mapping[str, Expected]:
        return self._plain.expected(case, inputs, xp)
