"""Chooses the config that runs at given lengths, and sees that it has passed the checks before it does."""

import logging
import warnings
from collections.abc import Iterator
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from tilewright._dispatch.length_table import Choice, Lengths, LengthTable, Measurement, doublings, lengths_of
from tilewright._dispatch.packs import PackedResults, pack_for
from tilewright._dispatch.result_sources import StoredResults
from tilewright.kernels import catalog
from tilewright.kernels.family import Family
from tilewright.kernels.legality import objection, serving_families
from tilewright.kernels.problem import Problem
from tilewright.kernels.space import ConfigSpace
from tilewright.kernels.user.families.cuda_opencl import UserFamily
from tilewright.protocol.environment_settings import Settings
from tilewright.runners.faults import Fault, RunnerError
from tilewright.runners.runtime.base import Runtime
from tilewright.runners.runtime.binding import with_lengths

if TYPE_CHECKING:
    from tilewright.runners.runtime.first_use_check import Checker

_MOST_OVER_SAFE = 1.3  # by the estimates, which are good to some 10%
_NEAR = 2.0  # doublings, within which a config that suited one length is taken to suit another
_MOST_UNTUNED = 8  # configs of a user's kernel that are tried if none was tuned
_log = logging.getLogger("tilewright")


class Chooser:
    """Serves every length of one kind of problem, or with a user's family, one problem. One thread at a time.

    A built-in config must pass the checks once for its kind, in a runner's job or else here. A user's kernel must pass
    them on the very problem.
    """

    def __init__(self, like: Problem, runtime: Runtime, family: Family[Any] | None = None) -> None:
        self._like, self._runtime, self._device, self._family = like, runtime, runtime.device, family
        pack = pack_for(path, runtime.device) if (path := Settings().pack) and not family else None
        self._results = (
            PackedResults(like, pack) if pack else StoredResults(like, runtime.local, family.name if family else None)
        )
        self._measurements = self._results.measurements()
        borrowed, simpler = list[Measurement](), like
        # What is borrowed must be compiled and checked first, which a pack is meant to spare.
        while not (self._measurements or borrowed or family or pack) and (next_simpler := simpler.simplified()):
            borrowed = StoredResults(simpler := next_simpler, runtime.local).measurements()
        self.table = LengthTable(like, self._device, [] if family else self._measurements or borrowed)
        self._verdicts: dict[str, str | None] = {}  # for each config that was tried, why it failed
        self._suited: list[tuple[Lengths, Choice]] = []
        self._warned = False

    def choose(self, problem: Problem, cell: Lengths) -> Choice:
        """The best config that passes the checks, even if the vendor's is faster. Raises RuntimeError without one."""
        failures = []
        for choice in self._candidates(problem, cell):
            if failure := self.admit(choice, problem):
                failures.append(failure)
                continue
            _log.info("%s runs %s %s", problem, choice.family.name, choice.config)
            return choice
        raise RuntimeError(f"no config could be checked on {problem}: {'; '.join(failures) or 'none is legal'}")

    def warn_of_loss(self, choice: Choice) -> None:
        """Warn, once, if the choice was slower than the vendor's library where it was measured."""
        if not self._warned and (measured := choice.measurement) and measured.loses:
            self._warned = True
            warnings.warn(
                f"Tilewright's config took {measured.median_us:,.1f} µs on {measured.problem}, and {measured.baseline} "
                f"{measured.baseline_us:,.1f} µs. It runs all the same; longer tuning may find a faster one",
                stacklevel=6,
            )

    def admit(self, choice: Choice, problem: Problem) -> str | None:
        """Check the config unless that was done before. Return why it must not run, or None."""
        if choice.key not in self._verdicts:
            self._verdicts[choice.key] = None if self.trusts(choice) else self._check(choice, problem)
        return self._verdicts[choice.key]

    def trusts(self, choice: Choice) -> bool:
        """Whether the config, as it is compiled here, has passed the checks that this kind of problem needs."""
        return self._results.was_checked(choice.key) or any(
            (each.kernel, each.kernel_digest, each.config) == (choice.family.name, choice.family.digest, choice.config)
            and self._results.holds_here(each)
            for each in (*(() if self.table.borrowed else self.table.measurements), *self._measurements)
        )

    def load(self, choice: Choice, problem: Problem) -> None:
        build = choice.family.build(problem, choice.config, self._device)
        self._runtime.load(build, self._results.binary(build))

    def why_unmeasured(self) -> str:
        """Say why the measurements offer no config at some length."""
        if self.table.measurements:
            return "no tuned config is legal at these lengths"
        if self._measurements:
            return "it was tuned with an older kernel; run `tilewright retest`"
        return "not in the pack" if isinstance(self._results, PackedResults) else "not tuned"

    def _check(self, choice: Choice, problem: Problem) -> str | None:
        problem = problem if self._family else problem.stand_in()
        build = choice.family.build(problem, choice.config, self._device)
        plan = choice.family.launches(problem, choice.config, self._device)
        kernel = choice.family.spec if isinstance(choice.family, UserFamily) else None
        try:
            _checker(self._runtime).check(problem, build, self._runtime.binary(build), plan, kernel)
        except (Fault, RunnerError) as fault:
            causes = choice.family.mistakes(problem, choice.config) if isinstance(fault, Fault) else []
            failure = "\n".join([f"{choice.family.name} {choice.config} did not pass: {fault}", *causes])
            _log.warning("%s: %s", problem, failure)
            return failure
        self._results.note_checked(choice.key)
        return None

    def _candidates(self, problem: Problem, cell: Lengths) -> Iterator[Choice]:
        lengths = lengths_of(problem)
        safe = cache(lambda: self._safe(problem))
        for choice in self._known(problem, cell):
            places = [place for place, suited in self._suited if suited.key == choice.key]
            if (measured := choice.measurement) and measured.problem.fixed_fields() == problem.fixed_fields():
                places.append(lengths_of(measured.problem))
            if self._family or self.table.spans(lengths) or any(doublings(place, lengths) <= _NEAR for place in places):
                yield choice
            # A far length's config, such as prefill's for a single token, can be much worse than none.
            elif not any(
                self._cost_us(choice, problem) > _MOST_OVER_SAFE * self._cost_us(each, problem) for each in safe()
            ):
                self._suited.append((lengths, choice))
                yield choice
        command = catalog.tune_command(problem)
        advice = f"the kernel's `tune`, or `{command}`," if isinstance(self._family, UserFamily) else f"`{command}`"
        _log.warning("no tuned config for %s, so a safe one runs; %s finds a fast one", problem, advice)
        for choice in safe():
            self._suited.append((lengths, choice))
            yield choice

    def _known(self, problem: Problem, cell: Lengths) -> Iterator[Choice]:
        """The measured configs, then those that run at other lengths, then stale ones, then the lookup's nearest."""
        lengths = lengths_of(problem)
        used = [choice for _, choice in sorted(self._suited, key=lambda each: doublings(each[0], lengths))]
        yield from (choice for choice in (*self.table.ranked(cell), *used) if choice.runs(problem, self._device))
        others = [each for each in self._measurements if self._family or not each.is_current(self._device)]
        others.sort(key=lambda each: doublings(lengths_of(each.problem), lengths))
        yield from self._legal(others[:1], problem)
        yield from self._legal([self._nearest] if self._nearest else [], problem)

    @cached_property
    def _nearest(self) -> Measurement | None:
        return None if self.table.measurements else self._results.nearest(self._like)

    def _legal(self, measurements: list[Measurement], problem: Problem) -> Iterator[Choice]:
        families = [self._family] if self._family else catalog.built_in(problem.op, self._device.backend)
        for each in measurements:
            for family in families:
                if family.name == each.kernel and not objection(family, problem, each.config, self._device):
                    yield Choice(family, each.config, each)

    def _safe(self, problem: Problem) -> list[Choice]:
        """Each family's safe config, the likely fastest first. A user's has none, so some legal ones stand in."""
        device = self._device
        families = serving_families(problem, device, self._family)
        safe = [Choice(family, config) for family in families if (config := family.safe(problem, device))]
        if not safe and (family := self._family):
            space = ConfigSpace(family.params(problem, device), lambda config: family.legal(problem, config, device))
            return [Choice(family, config) for config in space.sample(200)[:_MOST_UNTUNED]]
        return sorted(safe, key=lambda choice: self._cost_us(choice, problem))

    def _cost_us(self, choice: Choice, problem: Problem) -> float:
        return choice.family.cost_us(problem, choice.config, self._device)

    def at(self, lengths: Lengths) -> Problem:
        """The problem of this kind with these lengths, which may be symbols."""
        return with_lengths(self._like, lengths) if lengths else self._like


@cache
def _checker(runtime: Runtime) -> "Checker":
    from tilewright.runners.runtime.first_use_check import Checker

    return Checker(runtime.local)
