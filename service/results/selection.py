"""Which of the stored results of one problem wins."""

from collections.abc import Sequence

from tilewright.service.db.tables import ResultRow


def choose(results: Sequence[ResultRow]) -> ResultRow:
    """Of results in order of age: the fastest in the newest one's environment, each config by its latest time."""
    timed = [result for result in results if not result.check_only] or results
    latest = {result.candidate: result for result in timed if result.environment_id == timed[-1].environment_id}
    # A finalist stands in only for a winner that is gone: the runner may have had other reasons than the median.
    led = {result.job_id for result in latest.values() if result.won}
    return min(
        (each for each in latest.values() if each.won or each.job_id not in led), key=lambda each: each.median_us
    )
