"""Requests made up from the OpenAPI description, valid and not. FUZZ_EXAMPLES sets how many of each for a route."""

import os
from collections import Counter
from contextlib import suppress

import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis.errors import Unsatisfiable
from schemathesis import GenerationMode

from tests.service.harness import OWN_TOKEN, final, serving, trial
from tilewright.protocol.jobs import SweepRequest
from tilewright.service.http.app import end_long_polls

SEEDED = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 3)),
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


def populate(service):
    runner = service.runner()
    done = runner.tune(final(1), trial(2, status="wrong"))
    service.api.submit_sweep(SweepRequest(name="some", problems=[done.problem] * 2))
    runner.claim()
    end_long_polls(service.app)  # so that no `wait_s` is waited out


def test_no_request_is_answered_with_a_5xx(postgres, tmp_path):
    """Making a request up costs far more than answering it, so each goes to both databases."""
    statuses = Counter()
    with serving(f"sqlite:///{tmp_path}/db") as one, serving(postgres.new_database()) as other:
        populate(one), populate(other)

        def ask(case):
            for service in (one, other):
                reply = case.call(base_url=service.url, headers={"Authorization": f"Bearer {OWN_TOKEN}"})
                assert reply.status_code < 500, case.as_curl_command()
                statuses[reply.status_code] += 1

        for found in schemathesis.openapi.from_dict(one.app.openapi()).get_all_operations():
            for mode in GenerationMode:
                with suppress(Unsatisfiable):  # a route without parameters cannot be asked wrongly
                    SEEDED(given(found.ok().as_strategy(generation_mode=mode))(ask))()
    print(statuses.total(), "requests:", dict(statuses))
    assert {200, 201, 404, 422} <= statuses.keys()
