"""Routes that look up winners and list devices."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse
from pydantic import ConfigDict, Field

from tilewright.kernels.catalog import OPERATIONS
from tilewright.kernels.device import Label
from tilewright.kernels.user.operation.signature import Signature
from tilewright.protocol.fleet import DeviceStatus
from tilewright.protocol.lookups import Answers, Best, Lookups, Question
from tilewright.service.error_replies import documented
from tilewright.service.exchange import winner_exports
from tilewright.service.fleet import runners
from tilewright.service.http.context import CurrentCaller, Service
from tilewright.service.http.fast_lookups import AnswerReply, problem_in, question_in
from tilewright.service.lookup import resolver
from tilewright.service.lookup.encoded_answer import EncodedAnswer
from tilewright.service.queue import borrowed_checks, retests
from tilewright.service.results import user_operations

router = APIRouter(tags=["results"])

# Which fields there are depends on `op`, so OpenAPI gets them as one object that is spread over the query.
_PROBLEM = {
    "name": "problem",
    "in": "query",
    "required": True,
    "style": "form",
    "explode": True,
    "description": "The problem's fields, each as a parameter of its own: `op=gemm&m=512&n=512&k=512`.",
    "schema": {"oneOf": [{"$ref": f"#/components/schemas/{each.__name__}"} for each in OPERATIONS.values()]},
    "example": {"op": "gemm", "m": 512, "n": 512, "k": 512, "dtype": "f32"},
}
_UNCHANGED: dict[int | str, dict[str, Any]] = {304: {"description": "`If-None-Match` named the answer's ETag."}}


class _BesideProblem(Question):
    model_config = ConfigDict(extra="ignore")  # the other parameters are the problem's


class _AboutAll(Question):
    sweep_id: int | None = Field(None, description="Only the problems of this sweep.")
    op: Label | None = Field(None, description="Only the problems of this operation.")
    dtype: Label | None = Field(None, description="Only the problems of this type.")


@router.get(
    "/best", response_model=Best, responses=documented(404) | _UNCHANGED, openapi_extra={"parameters": [_PROBLEM]}
)
def best_config(service: Service, request: Request, question: Annotated[_BesideProblem, Query()]) -> Response:
    """Look up the fastest config that passed every check on this problem, or else borrow a neighbour's."""
    problem = problem_in(request.query_params)
    best = service.regions.read(question_in(request.query_params), problem, question)
    request.state.answer = EncodedAnswer.of(problem.key, best, service.popular.counter(problem, question, best))
    return AnswerReply(request.state.answer, request.scope)


@router.post("/best")
async def best_configs(service: Service, lookups: Lookups, caller: CurrentCaller) -> Answers:
    """Look up many problems at once. `queue_misses` and `check_borrowed` need the scope `submit`."""
    answers = await run_in_threadpool(service.database.read, resolver.answers, lookups.problems, lookups)
    if lookups.queue_misses or lookups.check_borrowed:
        queue = borrowed_checks.check_borrowed if lookups.check_borrowed else retests.queue_misses
        answers = await run_in_threadpool(queue, service.database, lookups, answers, caller)
        service.queued.notify()
    else:
        for answer in answers:
            if count := service.popular.counter(answer.problem, lookups, answer.best):
                count()
    return Answers(answers=answers)


@router.get(
    "/source", response_class=PlainTextResponse, responses=documented(404), openapi_extra={"parameters": [_PROBLEM]}
)
def winning_source(service: Service, request: Request, question: Annotated[_BesideProblem, Query()]) -> str:
    """Get the winner as one file that compiles by itself, with its launches in a comment."""
    return service.database.read(winner_exports.source, problem_in(request.query_params), question)


@router.get("/dispatch", responses=documented(404))
def dispatch_table(service: Service, question: Annotated[_AboutAll, Query()]) -> dict[str, Any]:
    """List every tuned problem of a device model, with its winner's macros and launches."""
    return service.database.read(
        winner_exports.dispatch_table, question, question.sweep_id, question.op, question.dtype
    )


@router.get("/devices")
def list_devices(service: Service, retired: bool = False) -> list[DeviceStatus]:
    """List the devices that runners have registered; with `retired`, the retired ones too."""
    return service.database.read(runners.statuses, retired)


@router.get("/operations")
def list_operations(service: Service) -> list[Signature]:
    """List the signatures of users' operations, the most recently submitted first."""
    return service.database.read(user_operations.signatures)
