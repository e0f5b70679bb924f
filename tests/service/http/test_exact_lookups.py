import asyncio
import time

import httpx

from tests.service.harness import CPU, GEMM, final
from tilewright.kernels.catalog import parse_problem
from tilewright.protocol.lookups import Lookups
from tilewright.service.http import exact_lookups


def test_lookups_that_share_a_batch_each_get_their_own_answer(service, monkeypatch):
    runner, problems = service.runner(), [parse_problem(GEMM.own_fields() | {"m": m}) for m in range(1, 7)]
    for problem in problems:
        runner.tune(final(problem.m, repeatable=False), final(9, 120, repeatable=True), ties=[1], problem=problem)
    questions = [{}, {"deterministic": True}, {"device": CPU.model}]
    asked = [(problem, question) for problem in problems for question in questions]
    mistakes = [{"m": 0}, {"cache": "tepid"}, {"device": "nothing"}, {"m": 99, "exact": True}, {"op": "banana"}]
    queries = [problem.own_fields() | question for problem, question in asked]
    sizes, answer = [], exact_lookups._answer
    monkeypatch.setattr(
        exact_lookups, "_answer", lambda *args: sizes.append(len(args[1])) or time.sleep(0.2) or answer(*args)
    )

    async def ask_together():
        async with httpx.AsyncClient(base_url=service.url, trust_env=False) as client:
            everything = queries + [queries[0] | mistake for mistake in mistakes]
            return await asyncio.gather(*(client.get("/api/v1/best", params=query) for query in everything))

    replies = asyncio.run(ask_together())
    assert max(sizes) > 1
    assert [reply.status_code for reply in replies[len(asked) :]] == [422, 422, 404, 404, 422]
    for (problem, question), reply in zip(asked, replies, strict=False):
        (alone,) = service.api.look_up(Lookups(problems=[problem], **question))
        assert reply.json() == alone.best.model_dump(mode="json")
        assert alone.best.config == {"X": 9 if "deterministic" in question else problem.m}
