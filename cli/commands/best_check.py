"""`best --check`: gives borrowed configs every check on the problems that they were borrowed for."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tilewright._requests import all_answers
from tilewright.cli.commands import tune
from tilewright.cli.output import units
from tilewright.cli.output.terminal import say
from tilewright.kernels.catalog import AnyProblem, tune_command
from tilewright.protocol.client import Api
from tilewright.protocol.lookups import Answer

if TYPE_CHECKING:
    from tilewright.runners.local_device import LocalDevice

_MOST_ROUNDS = 8


def checked_answers(api: Api, problems: Sequence[AnyProblem], asked: Mapping[str, Any], here: bool) -> list[Answer]:
    """Look the problems up, and check each borrowed config. One that fails is barred, and the next is tried.

    An answer that is still unchecked at the end loses its config. With `here`, the checks run on this machine.
    """
    question = {**asked, "queue_misses": False}
    answers, tried = all_answers(api, problems, **question), set[tuple[str, str]]()
    for _ in range(_MOST_ROUNDS):
        borrowed = {
            (each.problem.key, units.config(each.best.kernel, each.best.config)): each
            for each in answers
            if each.best and not each.best.verified
        }
        if not (new := [answer for key, answer in borrowed.items() if key not in tried]):
            break
        tried |= borrowed.keys()
        local = _device_of(new[0]) if here else None  # before anything is queued, since there may be none
        queued = all_answers(api, [answer.problem for answer in new], **question, check_borrowed=True)
        for refused in (answer for answer in queued if answer.reason):
            say(refused.reason)
        for job in tune.tune(api, [answer.job_id for answer in queued if answer.job_id], local, quiet=True):
            for trial in api.trials(job.id).items if not job.best else ():
                if trial.failure:
                    say(f"{units.config(trial.kernel, trial.config)}, {trial.status}: {trial.failure.message}")
        answers = all_answers(api, problems, **question)
    if asked.get("queue_misses"):
        answers = all_answers(api, problems, **asked)
    return [_without_unchecked(answer) for answer in answers]


def _device_of(answer: Answer) -> "LocalDevice":
    from tilewright.runners.backends.discovery import choose

    return choose(answer.best.environment.device_model if answer.best else None)


def _without_unchecked(answer: Answer) -> Answer:
    if answer.best is None or answer.best.verified:
        return answer
    reason = f"no borrowed config that was tried passed on {answer.problem}; run `{tune_command(answer.problem)}`"
    return answer.model_copy(update={"best": None, "reason": reason})
