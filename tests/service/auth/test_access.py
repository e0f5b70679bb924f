import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import httpx
import pytest
from fastapi.routing import iter_route_contexts
from sqlalchemy import select, update

from tests.service.harness import CPU, GEMM, KERNEL, ScriptedRunner, eventually, final, serving
from tilewright.protocol.client import Api, LeaseLost, ServiceError
from tilewright.protocol.jobs import JobRequest, SweepRequest
from tilewright.protocol.tokens import TokenRequest
from tilewright.service.auth import scopes, tokens
from tilewright.service.auth.middleware import COOKIE, Access
from tilewright.service.db.tables import LoginRow, Row, now
from tilewright.service.queue import submission

ANYONE = {None, "read", "submit", "upload", "runner", "admin"}
READERS = {"read", "submit", "upload", "admin"}
SUBMITTERS = {"submit", "upload", "admin"}
RUNNERS = {"runner", "admin"}
ADMINS = {"admin"}
# Written out here, and not read from the service's rules, so that a change of either shows.
# Every route is tried, and any other GET is for readers.
ROUTES = {
    "GET /healthz": ANYONE,
    "GET /docs": ANYONE,
    "GET /openapi.json": ANYONE,
    "GET /static/1": ANYONE,
    "GET /static/plotly/1": ANYONE,
    "GET /static-offline-docs/1": ANYONE,
    "GET /login": ANYONE,
    "POST /login": ANYONE,
    "POST /logout": ANYONE,
    "POST /api/v1/best": READERS,
    "POST /new": SUBMITTERS,
    "POST /new/preview": SUBMITTERS,
    "POST /api/v1/jobs": SUBMITTERS,
    "POST /api/v1/jobs/1/cancel": SUBMITTERS,
    "DELETE /api/v1/jobs/1": SUBMITTERS,
    "POST /api/v1/sweeps": SUBMITTERS,
    "POST /api/v1/sweeps/1/cancel": SUBMITTERS,
    "DELETE /api/v1/sweeps/1": SUBMITTERS,
    "POST /api/v1/retests": SUBMITTERS,
    "POST /api/v1/imports": SUBMITTERS,
    "GET /api/v1/queue": RUNNERS,
    "POST /api/v1/claims": RUNNERS,
    "POST /api/v1/jobs/1/reports": RUNNERS,
    "POST /api/v1/jobs/1/finish": RUNNERS,
    "POST /api/v1/calls/best": READERS,
    "POST /api/v1/calls/claims": RUNNERS,
    "POST /api/v1/calls/1/finish": RUNNERS,
    "POST /api/v1/jobs/1/reinstate": ADMINS,
    "POST /api/v1/devices/1/retire": ADMINS,
    "POST /api/v1/prunes": ADMINS,
    "GET /api/v1/tokens": ADMINS,
    "POST /api/v1/tokens": ADMINS,
    "POST /api/v1/tokens/1/revoke": ADMINS,
    "POST /api/v1/tokens/1/withdraw": ADMINS,
}
PAGE = {"Accept": "text/html"}


def allowed(method, path):
    return ROUTES.get(f"GET {path}", READERS) if method in ("GET", "HEAD") else ROUTES[f"{method} {path}"]


def mint(service, scope, name=None):
    return service.database.write(tokens.create, TokenRequest(name=name, scopes=[scope]))


def bearer(token):
    return {"Authorization": f"Bearer {token.token}"} if token else {}


def routes(app):
    for route in iter_route_contexts(app.routes):
        path = route.path if route.methods else f"{route.path}/{{file}}"
        yield from ((method, path) for method in route.methods or ["GET"])


def test_every_route_with_each_scope_and_with_none(service):
    held = {scope: mint(service, scope) for scope in ("read", "submit", "upload", "runner", "admin")} | {None: None}
    walked = {(method, re.sub(r"{.*?}", "1", path)) for method, path in routes(service.app)}
    assert len(walked) > 30
    for method, path in sorted(walked):
        for scope, token in held.items():
            # Token 1 is spared, and the body is none that a route accepts.
            reply = service.http.request(method, path.replace("tokens/1", "tokens/0"), headers=bearer(token))
            turned_away = reply.status_code in (401, 403) and (method, path) != ("POST", "/login")
            assert turned_away == (scope not in allowed(method, path)), (method, path, scope, reply.text[:200])
            assert reply.status_code < 500
            assert not turned_away or reply.status_code == (403 if token else 401)


def test_a_route_that_nobody_listed_is_for_admins_and_fails_this_test(service):
    assert (scopes.needed("DELETE", "/api/v1/new"), scopes.needed("GET", "/api/v1/new")) == ("admin", "read")
    writing = {f"{method} {path}" for method, path in routes(service.app) if method not in ("GET", "HEAD")}
    assert writing == {rule for rule in scopes.RULES if not rule.startswith("GET")}


def test_the_first_token_closes_the_service_and_revoking_the_last_does_not_open_it(service):
    assert service.http.get("/api/v1/jobs", headers={"Authorization": "Bearer left-over"}).status_code == 200
    made = service.api.create_token(TokenRequest(name="root", scopes=["admin"]))
    with pytest.raises(ServiceError, match="needs a token"):
        service.api.jobs()
    with Api(service.url, made.token + "\n") as admin:
        with pytest.raises(ServiceError, match="named 'root' already"):
            admin.create_token(TokenRequest(name="root", scopes=["read"]))
        assert admin.revoke_token(made.id).revoked_at
        with pytest.raises(ServiceError, match="'root' has been revoked"):
            admin.tokens()
    assert service.http.get("/api/v1/jobs").status_code == 401


def test_no_secret_is_stored(service):
    made = mint(service, "read")
    cookie = service.database.write(tokens.log_in, made.token)
    everything = service.database.read(lambda s: [s.execute(select(t)).all() for t in Row.metadata.sorted_tables])
    stored = " ".join(str(value) for table in everything for row in table for value in row)
    assert made.name in stored
    assert made.token[3:] not in stored
    assert cookie not in stored


def test_a_kernel_needs_upload_and_queueing_a_miss_needs_submit(service):
    read, submit, upload = (mint(service, scope) for scope in ("read", "submit", "upload"))
    problem = GEMM.own_fields()
    for path, body, too_little, enough in (
        ("jobs", {"problem": problem, "kernel": KERNEL}, submit, upload),
        ("sweeps", {"name": "s", "problems": [problem], "kernel": KERNEL}, submit, upload),
        ("best", {"problems": [problem | {"m": 3}], "queue_misses": True}, read, submit),
    ):
        assert service.http.post(f"/api/v1/{path}", json=body, headers=bearer(too_little)).status_code == 403
        assert service.http.post(f"/api/v1/{path}", json=body, headers=bearer(enough)).is_success
    assert len(service.http.get("/api/v1/jobs", headers=bearer(read)).json()["items"]) == 3


def test_another_token_cannot_write_in_a_runners_name(service):
    service.submit()
    with (
        Api(service.url, mint(service, "runner").token) as own,
        Api(service.url, mint(service, "runner").token) as other,
    ):
        runner, double = ScriptedRunner(own, CPU), ScriptedRunner(other, CPU)
        lease, double.identity = runner.claim(), runner.identity
        with pytest.raises(ServiceError, match="belongs to the token"):
            double.claim()
        with pytest.raises(LeaseLost, match="does not hold"):
            double.finish(lease, final(1), winner=0)
        runner.finish(lease, final(1), winner=0)


def test_a_poll_that_outlasts_its_token_gets_no_job(service):
    doomed, root = mint(service, "runner"), mint(service, "admin")
    with Api(service.url, doomed.token) as api, Api(service.url, root.token) as admin, ThreadPoolExecutor() as pool:
        claim = pool.submit(ScriptedRunner(api, CPU).claim, wait_s=30)
        eventually(admin.devices)
        admin.revoke_token(doomed.id)
        job = admin.submit(JobRequest(problem=GEMM))
        with pytest.raises(ServiceError, match="revoked"):
            claim.result()
        assert admin.job(job.id).state == "queued"


def test_each_token_has_its_own_quota(service, monkeypatch):
    monkeypatch.setattr(submission, "MAX_QUEUED_JOBS", 3)
    with Api(service.url, mint(service, "submit").token) as one, Api(service.url, mint(service, "submit").token) as two:
        sweep = one.submit_sweep(SweepRequest(name="s", problems=[GEMM] * 2))
        with pytest.raises(ServiceError, match="limit of 3 for each token") as refusal:
            one.submit_sweep(SweepRequest(name="s", problems=[GEMM] * 2))
        assert (refusal.value.status, len(one.jobs().items)) == (429, 2)
        two.submit_sweep(SweepRequest(name="s", problems=[GEMM] * 3))
        one.cancel(sweep.job_ids[0])
        one.submit_sweep(SweepRequest(name="s", problems=[GEMM] * 2))


@pytest.mark.parametrize("ending", ["logout", "revocation", "age"])
def test_a_browser_logs_in_and_returns_to_its_page(service, ending):
    token = mint(service, "read")
    with httpx.Client(base_url=service.url, headers=PAGE, trust_env=False, follow_redirects=True) as browser:
        form = browser.get("/jobs?state=done")
        assert (form.url.path, 'value="/jobs?state=done"' in form.text) == ("/login", True)
        assert "does not know that token" in browser.post("/login", data={"token": "guess"}).text
        assert "scope `read`" in browser.post("/login", data={"token": mint(service, "runner").token}).text
        page = browser.post("/login", data={"token": token.token, "next": "/jobs?state=done"})
        assert (page.status_code, page.url.raw_path) == (200, b"/jobs?state=done")
        assert "HttpOnly" in page.history[0].headers["set-cookie"]
        assert browser.post("/api/v1/jobs/1/cancel").status_code == 403
        copy = {"Cookie": f"{COOKIE}={browser.cookies[COOKIE]}"}
        if ending == "age":
            service.database.write(lambda s: s.execute(update(LoginRow).values(expires_at=now() - timedelta(1))))
            mint(service, "read")  # as any change of tokens does, this makes the process read the login again
        else:
            browser.post("/logout") if ending == "logout" else service.database.write(tokens.revoke, token.id)
        assert service.http.get("/api/v1/jobs", headers=copy).status_code == 401


@pytest.mark.parametrize("wanted", ["//example.com", "/\\example.com", "/\t/example.com", "https://example.com", ""])
def test_a_login_leads_to_no_other_site(service, wanted):
    reply = service.http.post("/login", data={"token": mint(service, "read").token, "next": wanted})
    service.http.cookies.clear()
    assert reply.headers["location"] == "/"


def test_behind_a_proxy_its_name_is_let_in_and_a_token_is_always_needed(tmp_path):
    with serving(f"sqlite:///{tmp_path}/db", access=Access(("Tune.example.com",))) as service:
        assert service.http.get("/api/v1/jobs").status_code == 401
        token = bearer(mint(service, "read"))
        for headers, status in (
            ({"Host": "tune.example.com", "Origin": "https://tune.example.com"}, 200),
            ({"Origin": "https://tune.example.com"}, 200),
            ({"Origin": "https://tune.example.com:8443"}, 403),
            ({"Host": "other.example.com"}, 403),
            ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, 403),
            ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ):
            assert service.http.get("/api/v1/jobs", headers=token | headers).status_code == status, headers
