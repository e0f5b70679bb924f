"""Turns a stored result into the answer that serves it."""

from collections.abc import Sequence
from typing import Any

from tilewright.kernels.catalog import AnyProblem
from tilewright.protocol.jobs import Tie
from tilewright.protocol.lookups import Best
from tilewright.service.results.result_rows import Result
from tilewright.service.results.staleness import CurrentDevice


class _StoredTie(Tie):
    config: Any


class _Served(Best):
    """Checking these fields again would take a fifth of a lookup's time."""

    measured_on: Any  # it has just been parsed
    config: Any  # it was checked before it was stored
    ties: list[_StoredTie]  # type: ignore[assignment]


def of_result(current: CurrentDevice, result: Result, measured_on: AnyProblem, ties: Sequence[Result]) -> Best:
    """Return the result as an exact match for the problem that it was measured on."""
    summary, stale_reason = result.summary, current.stale_reason(result)
    return _Served(
        **summary | {"ties": [tie.summary for tie in ties]},
        match="exact",
        measured_on=measured_on,
        verified=True,
        stale=stale_reason is not None,
        stale_reason=stale_reason,
        check_only=result.check_only,
        expected_slowdown=None,
        vendor_faster=None if summary["speedup"] is None else summary["speedup"] < 1,
        kernel_digest=result.kernel_digest,
        environment=current.environment(result.environment_id),
        environment_id=result.environment_id,
        device=current.device_name(result.device_id),
        job_id=result.job_id,
        token_id=result.token_id,
        measured_at=result.measured_at,
    )
