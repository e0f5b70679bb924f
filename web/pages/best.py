"""What should I use? The winners of one operation on one device model, and a lookup of any shape."""

from collections.abc import Mapping
from typing import Any

from fastapi import Request, Response
from sqlalchemy import select
from sqlalchemy.orm import Session

from tilewright.kernels.catalog import OPERATIONS
from tilewright.kernels.device import Label
from tilewright.kernels.user_signature import known_signatures
from tilewright.protocol.jobs import Cache
from tilewright.protocol.lookups import Question
from tilewright.protocol.objectives import Objective
from tilewright.service.db.tables import ResultRow
from tilewright.service.fleet import registry
from tilewright.service.http.context import CurrentCaller, Service
from tilewright.service.lookup import resolver
from tilewright.web import forms, snippets, tuned
from tilewright.web.rendering import Paged, PageNumber, page_router, render, server_of

router = page_router()


@router.get("/best")
def best_page(
    service: Service,
    request: Request,
    caller: CurrentCaller,
    op: Label | None = None,
    device: Label | None = None,
    dtype: Label | None = None,
    cache: Cache = "cold",
    objective: Objective = "time",
    page: PageNumber = 1,
) -> Response:
    read, given = service.database.read, request.query_params
    models, latest = read(_models), read(_latest)
    op = op or (latest.op if latest else "gemm")
    device = device or (latest.device_model if latest else next(iter(models), None))
    question = Question(device=device, cache=cache if objective == "time" else "sustained", objective=objective)
    ops = list(dict.fromkeys([*OPERATIONS, *(each.name for each in known_signatures())]))
    values = read(_lookup, op, question, given)
    if answer := values["answer"]:
        fields, server = snippets.lookup_fields(answer.problem, question), server_of(request)
        curl, python = snippets.curl(server, fields, caller.token_id is not None), snippets.python(server, fields)
        values |= {"fields": fields, "curl": curl, "python": python}
    values |= read(_winners, op, dtype, question, page) if models else {"page": None}
    choices = {"ops": ops, "models": models, "inputs": forms.inputs(op, given.get("signature"))}
    return render(request, "best.html", op=op, question=question, given=given, **choices, **values)


def _models(session: Session) -> list[str]:
    return sorted({each.environment.device_model for each in registry.of(session).by_id.values()})


def _latest(session: Session) -> ResultRow | None:
    return session.scalar(select(ResultRow).order_by(ResultRow.id.desc()).limit(1))


def _lookup(session: Session, op: str, question: Question, given: Mapping[str, str]) -> dict[str, Any]:
    if not forms.filled(given, *(each.name for each in forms.inputs(op, given.get("signature")) if each.required)):
        return {"answer": None, "mistakes": {}}
    try:
        problem = forms.problem(op, given)
    except forms.Mistakes as mistakes:
        return {"answer": None, "mistakes": mistakes.by_field}
    return {"answer": resolver.answers(session, [problem], question)[0], "mistakes": {}}


def _winners(session: Session, op: str, dtype: str | None, question: Question, number: int) -> dict[str, Any]:
    page = Paged.of(tuned.latest_jobs(session, question, op, dtype), number)
    answers = tuned.answers(session, question, page.rows)
    return {"page": page, "winners": [(each, snippets.lookup_fields(each.problem, question)) for each in answers]}
