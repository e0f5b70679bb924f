import json

import pytest
from sqlalchemy import text

from tests.service.harness import GEMM, KERNEL, serving, trial
from tilewright.protocol.client import Unreachable
from tilewright.protocol.jobs import SweepRequest
from tilewright.service.http.body_limit import MAX_BODY_BYTES

JSON = {"Content-Type": "application/json"}
PROBLEM = {"op": "gemm", "m": 8, "n": 8, "k": 8}


def error_of(reply):
    assert reply.json().keys() == {"error"}
    return reply.status_code, reply.json()["error"]["code"], reply.json()["error"]["message"]


def job(**fields):
    return json.dumps({"problem": PROBLEM} | fields)


def test_a_job_has_the_documented_shape(service):
    reply = service.http.post("/api/v1/jobs", json={"problem": PROBLEM | {"op": " GEMM", "dtype": "FP16"}})
    made = reply.json()
    assert (reply.status_code, made["state"], made["best"], made["device"]) == (201, "queued", None, None)
    assert made["problem"].items() >= (PROBLEM | {"dtype": "f16"}).items()
    assert made["trials"] == dict.fromkeys(("ok", "wrong", "compile_error", "launch_error", "crashed", "timeout"), 0)
    assert made["created_at"].endswith("Z")
    assert service.http.get(f"/api/v1/jobs/{made['id']}").json() == made


BAD_BODIES = {
    "m=0": job(problem=PROBLEM | {"m": 0}),
    "unknown operation 'conv'": job(problem={"op": "conv"}),
    "dtype=f8": job(problem=PROBLEM | {"dtype": "f8"}),
    "m=nan": job(problem=PROBLEM | {"m": float("nan")}),
    "budget.seconds=inf": job(budget={"seconds": float("inf")}),
    "budget.trials": job(budget={"trials": 10**30}),
    "budgit is not a known field": job(budgit={}),
    "device": job(device="a\x00b"),
    "family": job(family="\ud800"),
    "layout=?": job(problem=PROBLEM | {"layout": "\ud800"}),
    "NUL": job(kernel=KERNEL | {"code": "\x00"}),
    "problem is missing": "{}",
    "problem": job(problem=[]),
    "not JSON": "{",
    "UTF-8": b'{"device": "\xff"}',
    "nested too deeply": "[" * 100_000,
    "missing": "",
}


@pytest.mark.parametrize("cause", BAD_BODIES)
def test_bad_input_is_a_422_that_names_the_cause(service, cause):
    status, code, message = error_of(service.http.post("/api/v1/jobs", content=BAD_BODIES[cause], headers=JSON))
    assert (status, code) == (422, "invalid_input")
    assert cause in message


def test_a_body_without_its_type_gets_advice(service):
    reply = service.http.post("/api/v1/jobs", content=job(), headers={"Content-Type": "text/plain"})
    assert "Content-Type: application/json" in error_of(reply)[2]


@pytest.mark.parametrize(
    ("request_line", "status"),
    [
        ("GET /api/v1/nothing", 404),
        ("DELETE /api/v1/jobs", 405),
        ("GET /api/v1/jobs/seven", 422),
        ("GET /api/v1/jobs/-1", 404),
        (f"GET /api/v1/jobs/{10**30}", 404),
        (f"GET /api/v1/jobs/{2**31}/trials", 404),
        (f"POST /api/v1/jobs/{2**63}/cancel", 404),
        (f"GET /api/v1/sweeps/{2**40}", 404),
        (f"GET /api/v1/jobs?sweep_id={10**30}", 404),
        (f"GET /api/v1/jobs?cursor={10**30}", 422),
        ("GET /api/v1/jobs?limit=1001", 422),
        ("GET /api/v1/jobs/1?wait_s=nan", 422),
        ("GET /api/v1/best", 422),
        ("GET /api/v1/best?op=dot&n=banana", 422),
        ("GET /api/v1/best?op=dot&n=8&kernel=%00", 422),
        ("GET /api/v1/best?op=dot&n=8&%00=%ff", 422),
        ("GET /static/%00", 404),
    ],
)
def test_every_error_has_the_one_format(service, request_line, status):
    assert error_of(service.http.request(*request_line.split()))[0] == status


@pytest.mark.parametrize("chunked", [False, True])
def test_an_oversized_body_is_refused_with_the_limit(service, chunked):
    body = b" " * (MAX_BODY_BYTES + 1)
    reply = service.http.post("/api/v1/jobs", content=iter([body]) if chunked else body, headers=JSON)
    assert error_of(reply) == (413, "too_large", "the body is larger than the limit of 32 MiB")


def test_pages_hold_every_item_once(service):
    service.submit()
    sweep = service.api.submit_sweep(SweepRequest(name="six", problems=[GEMM] * 6))
    runner = service.runner()
    lease = runner.claim()
    runner.report(lease, *map(trial, range(5)))

    def pages(read, cursor=None):
        page = read(cursor=cursor, limit=3)
        return [page.items] + (pages(read, page.next_cursor) if page.next_cursor else [])

    jobs = pages(lambda **page: service.api.jobs(sweep_id=sweep.id, **page))
    assert [[job.id for job in page] for page in jobs] == [sweep.job_ids[:2:-1], sweep.job_ids[2::-1]]
    trials = pages(lambda **page: service.api.trials(lease.job_id, **page))
    assert [[each.config["X"] for each in page] for page in trials] == [[0, 1, 2], [3, 4]]
    assert trials[0][0].samples_us == [100.0] * 3
    assert [job.id for job in service.api.jobs(state="running", cursor=2**62).items] == [lease.job_id]
    assert service.api.trials(lease.job_id, cursor=2**62).items == []


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://example.com"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost:1", "Host": "localhost:2"}, 403),
        ({"Origin": "http://example.com:2", "Host": "example.com:2"}, 403),
        ({"Origin": "http://localhost:2", "Host": "localhost:2"}, 201),
        ({"Host": "[::1]:2"}, 201),
    ],
    ids=str,
)
def test_only_the_services_own_pages_can_drive_it(service, headers, status):
    assert service.http.post("/api/v1/jobs", json={"problem": PROBLEM}, headers=headers).status_code == status
    assert len(service.api.jobs().items) == (status == 201)


def test_metrics_count_jobs_devices_and_requests(service):
    service.runner().claim()
    service.submit()
    metrics = service.http.get("/metrics").text
    assert 'tilewright_jobs{state="queued"} 1.0' in metrics
    assert 'tilewright_devices{state="idle"} 1.0' in metrics
    assert "tilewright_lost_leases_total 0.0" in metrics
    assert float(metrics.split("\ntilewright_longest_wait_seconds ")[1].split()[0]) > 0
    assert 'tilewright_request_seconds_count{route="submit_job",status="201"}' in metrics


def test_openapi_describes_every_route_and_its_errors(service):
    spec = service.http.get("/openapi.json").json()
    for operation in (each for methods in spec["paths"].values() for each in methods.values()):
        assert operation["description"]
        assert "ErrorReply" in json.dumps(operation["responses"]["default"])
    assert "HTTPValidationError" not in spec["components"]["schemas"]
    lookup = {each["name"]: each for each in spec["paths"]["/api/v1/best"]["get"]["parameters"]}
    assert lookup.keys() >= {"problem", "device", "cache", "kernel"}
    for choice in lookup["problem"]["schema"]["oneOf"]:
        assert choice["$ref"].rpartition("/")[2] in spec["components"]["schemas"]
    for path in ("/api/v1/jobs", "/api/v1/sweeps"):
        (example,) = spec["paths"][path]["post"]["requestBody"]["content"]["application/json"]["schema"]["examples"]
        assert service.http.post(path, json=example).status_code == 201
    assert "https://" not in service.http.get("/docs").text


def test_a_lost_database_is_a_503_until_it_is_back(postgres):
    with serving(postgres.new_database()) as service, postgres.connect() as admin:
        job_id = service.submit()
        name = service.database.read(lambda session: session.scalar(text("SELECT current_database()")))
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        admin.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s", [name])
        assert not service.api.healthy()
        with pytest.raises(Unreachable, match="the database is away"):
            service.submit()
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        assert [job.id for job in service.api.jobs().items] == [job_id]
