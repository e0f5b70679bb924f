from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.service.harness import GEMM, final
from tilewright import Client, InvalidInput
from tilewright.protocol.client import Api, Unreachable
from tilewright.protocol.jobs import JobRequest
from tilewright.protocol.tokens import TokenRequest
from tilewright.service.auth import tokens

PROBLEM = GEMM.own_fields()


@pytest.mark.parametrize(
    ("path", "body"),
    [("jobs", {"problem": PROBLEM}), ("sweeps", {"name": "s", "problems": [PROBLEM]}), ("retests", {})],
)
def test_copies_that_race_queue_one_job(service, path, body):
    service.runner().tune(final(1))

    def post(key):
        return service.http.post(f"/api/v1/{path}", json=body, headers={"Idempotency-Key": key}).json()["id"]

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(post, ["monday"] * 4 + ["tuesday"]))) == 2
    assert len(service.api.jobs(state="queued").items) == 2


def test_a_key_belongs_to_one_token_and_one_request(service):
    secrets = [service.database.write(tokens.create, TokenRequest(scopes=["submit"])).token for _ in range(2)]
    with Client(service.url, secrets[0]) as one, Client(service.url, secrets[1]) as other:
        made = [client.submit(PROBLEM, idempotency_key="k").id for client in (one, one, other)]
        assert made[0] == made[1] != made[2]
        with pytest.raises(InvalidInput, match="used for another request"):
            one.submit(PROBLEM, idempotency_key="k", trials=3)
        with pytest.raises(InvalidInput, match="printable ASCII"):
            one.submit(PROBLEM, idempotency_key="é\n")


def test_the_client_sends_a_submission_again_when_its_reply_is_lost(service, monkeypatch):
    send, lost = Api._send, []

    def losing_one(*arguments, **more):
        reply = send(*arguments, **more)
        if not lost:
            lost.append(reply.json()["id"])
            raise Unreachable(0, "unreachable", "the connection broke")
        return reply

    monkeypatch.setattr(Api, "_send", losing_one)
    assert [service.api.submit(JobRequest(problem=GEMM)).id] == lost == [job.id for job in service.api.jobs().items]
