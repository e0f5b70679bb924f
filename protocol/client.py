"""The HTTP client that runners, the command line and the SDK share."""

import ipaddress
import secrets
import time
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self, TypeVar

from pydantic import BaseModel, RootModel, ValidationError

from tilewright.kernels.problem import Problem
from tilewright.kernels.user.operation.problem import typed_fields
from tilewright.kernels.user.operation.signature import Signature
from tilewright.protocol.autotune import CallClaim, CallConfigs, CallLease, CallLookup, CallResult
from tilewright.protocol.comparisons import Comparison, RetestRequest, SweepSummary
from tilewright.protocol.errors import ErrorReply, LeaseLost, NotFound, Rejected, ServiceError, Unreachable
from tilewright.protocol.fleet import (
    HELD_HEADER,
    MISMATCH_HEADER,
    Claim,
    DeviceStatus,
    Finish,
    Lease,
    Offer,
    QueueDepth,
    Report,
)
from tilewright.protocol.imports import ImportBatch
from tilewright.protocol.jobs import Imported, Job, JobRequest, Page, State, Sweep, SweepRequest
from tilewright.protocol.lookups import Answer, Answers, Best, Lookups
from tilewright.protocol.tokens import NewToken, Token, TokenRequest
from tilewright.protocol.trials import Status, StoredTrial
from tilewright.protocol.upkeep import Pruned, PruneRequest, Removed, WithdrawalRequest

if TYPE_CHECKING:  # it loads with the first client: the service needs none, and a tuning starts its workers first
    import httpx

__all__ = ["Api", "LeaseLost", "NotFound", "Rejected", "ServiceError", "Unreachable", "is_loopback"]

CONNECT_TIMEOUT_S = 5.0
REPLY_TIMEOUT_S = 30.0
REPORT_TIMEOUT_S = 6.0  # a report whose reply is lost must be sent again while its lease lasts
SWEEP_TIMEOUT_S = 300.0  # the service tries each problem on each kind of device before it accepts a sweep
REMOVAL_TIMEOUT_S = 3600.0
IDLE_CONNECTION_S = 3.0  # the service closes one after 5 s, and a request sent at that moment would be lost
_RESUBMIT_AFTER_S = (0.2, 1.0)

_ERRORS: dict[int, type[ServiceError]] = {
    404: NotFound,
    409: LeaseLost,
    413: Rejected,
    422: Rejected,
    429: Rejected,
    502: Unreachable,
    503: Unreachable,
    504: Unreachable,
}
M = TypeVar("M", bound=BaseModel)


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    """Return whether a host name or address can only mean this machine."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Api:
    """A client with one method for each route. It may be shared between threads, and retries only submissions."""

    def __init__(self, url: str, token: str | None = None) -> None:
        import httpx

        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        token = token and token.strip()  # as read from a file, it may end in a newline
        if token and not (token.isascii() and token.isprintable()):
            raise Rejected(0, "invalid_input", "the token holds characters that no token has")
        try:
            address = httpx.URL(self.url)
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host or not 0 <= (address.port or 0) < 2**16:
            raise Rejected(0, "invalid_input", f"{url!r} is not a service's address, such as http://127.0.0.1:8420")
        self._http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            limits=httpx.Limits(max_connections=100, max_keepalive_connections=20, keepalive_expiry=IDLE_CONNECTION_S),
            trust_env=not is_loopback(address.host),  # a proxy cannot reach this machine's loopback
            verify=address.scheme == "https" or not is_loopback(address.host),  # loading certificates takes 0.1 s
        )

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def healthy(self) -> bool:
        try:
            self._send("GET", "/healthz", timeout_s=CONNECT_TIMEOUT_S)
        except ServiceError:
            return False
        return True

    def submit(self, request: JobRequest, idempotency_key: str | None = None) -> Job:
        return self._read(Job, self._submit("/api/v1/jobs", request, REPLY_TIMEOUT_S, idempotency_key))

    def submit_sweep(self, request: SweepRequest, idempotency_key: str | None = None) -> Sweep:
        return self._read(Sweep, self._submit("/api/v1/sweeps", request, SWEEP_TIMEOUT_S, idempotency_key))

    def sweeps(self, cursor: int | None = None, limit: int = 100) -> Page[Sweep]:
        """List sweeps, newest first; `limit` is at most 1000."""
        return self._read(Page[Sweep], self._send("GET", "/api/v1/sweeps", cursor=cursor, limit=limit))

    def cancel_sweep(self, sweep_id: int) -> Sweep:
        return self._read(Sweep, self._send("POST", f"/api/v1/sweeps/{sweep_id}/cancel"))

    def sweep(self, sweep_id: int) -> Sweep:
        return self._read(Sweep, self._send("GET", f"/api/v1/sweeps/{sweep_id}"))

    def job(self, job_id: int, wait_s: float = 0) -> Job:
        """Return the job as soon as it has ended, or after `wait_s` (at most 60), whichever comes first."""
        reply = self._send("GET", f"/api/v1/jobs/{job_id}", timeout_s=REPLY_TIMEOUT_S + wait_s, wait_s=wait_s)
        return self._read(Job, reply)

    def jobs(
        self, state: State | None = None, sweep_id: int | None = None, cursor: int | None = None, limit: int = 100
    ) -> Page[Job]:
        """List jobs, newest first; `limit` is at most 1000."""
        reply = self._send("GET", "/api/v1/jobs", state=state, sweep_id=sweep_id, cursor=cursor, limit=limit)
        return self._read(Page[Job], reply)

    def cancel(self, job_id: int) -> Job:
        """Cancel a job, and return it. One that has already ended is left unchanged."""
        return self._read(Job, self._send("POST", f"/api/v1/jobs/{job_id}/cancel"))

    def trials(
        self, job_id: int, status: Status | None = None, cursor: int | None = None, limit: int = 100
    ) -> Page[StoredTrial]:
        """List a job's trials, oldest first; `limit` is at most 1000. A finalist appears once for each stage."""
        reply = self._send("GET", f"/api/v1/jobs/{job_id}/trials", status=status, cursor=cursor, limit=limit)
        return self._read(Page[StoredTrial], reply)

    def devices(self) -> list[DeviceStatus]:
        return self._read(RootModel[list[DeviceStatus]], self._send("GET", "/api/v1/devices")).root

    def signatures(self) -> list[Signature]:
        """List the signatures of users' operations, the most recently submitted first."""
        return self._read(RootModel[list[Signature]], self._send("GET", "/api/v1/operations")).root

    def best(self, problem: Problem, device: str | None = None, **question: Any) -> Best:
        """Look up a problem's config. `question` takes the fields of a `Question`. Raises NotFound if none fits."""
        return self._read(Best, self._send("GET", "/api/v1/best", device=device, **question, **typed_fields(problem)))

    def look_up(self, lookups: Lookups, timeout_s: float = SWEEP_TIMEOUT_S) -> list[Answer]:
        return self._read(Answers, self._send("POST", "/api/v1/best", lookups, timeout_s=timeout_s)).answers

    def sweep_summary(self, sweep_id: int) -> SweepSummary:
        return self._read(SweepSummary, self._send("GET", f"/api/v1/sweeps/{sweep_id}/summary"))

    def compare(self, before: str | None, after: str, tolerance: float | None = None) -> Comparison:
        reply = self._send("GET", "/api/v1/comparison", before=before, after=after, tolerance=tolerance)
        return self._read(Comparison, reply)

    def retest(self, request: RetestRequest) -> Sweep:
        return self._read(Sweep, self._submit("/api/v1/retests", request, SWEEP_TIMEOUT_S))

    def import_trials(self, batch: ImportBatch) -> Imported:
        return self._read(Imported, self._send("POST", "/api/v1/imports", batch))

    def download(self, path: str, **query: Any) -> bytes:
        """Return the bytes of an export, given its path under /api/v1."""
        return self._send("GET", f"/api/v1/{path}", timeout_s=SWEEP_TIMEOUT_S, **query).content

    def queue_depth(self) -> QueueDepth:
        return self._read(QueueDepth, self._send("GET", "/api/v1/queue"))

    def claim(self, claim: Claim) -> Offer:
        reply = self._send("POST", "/api/v1/claims", claim, timeout_s=REPLY_TIMEOUT_S + claim.wait_s)
        lease = None if reply.status_code == 204 else self._read(Lease, reply)
        return Offer(lease=lease, mismatch=reply.headers.get(MISMATCH_HEADER), held_for=reply.headers.get(HELD_HEADER))

    def report(self, job_id: int, report: Report) -> None:
        self._send("POST", f"/api/v1/jobs/{job_id}/reports", report, REPORT_TIMEOUT_S)

    def finish(self, job_id: int, finish: Finish) -> None:
        self._send("POST", f"/api/v1/jobs/{job_id}/finish", finish, REPORT_TIMEOUT_S)

    def look_up_call(self, lookup: CallLookup) -> CallConfigs:
        return self._read(CallConfigs, self._send("POST", "/api/v1/calls/best", lookup, REPORT_TIMEOUT_S))

    def claim_call(self, claim: CallClaim) -> CallLease:
        return self._read(CallLease, self._send("POST", "/api/v1/calls/claims", claim, REPORT_TIMEOUT_S))

    def finish_call(self, job_id: int, result: CallResult) -> CallLease:
        return self._read(CallLease, self._send("POST", f"/api/v1/calls/{job_id}/finish", result))

    def create_token(self, request: TokenRequest) -> NewToken:
        return self._read(NewToken, self._send("POST", "/api/v1/tokens", request))

    def tokens(self) -> list[Token]:
        return self._read(RootModel[list[Token]], self._send("GET", "/api/v1/tokens")).root

    def revoke_token(self, token_id: int) -> Token:
        return self._read(Token, self._send("POST", f"/api/v1/tokens/{token_id}/revoke"))

    def withdraw_token(self, token_id: int, requeue: bool = False) -> Removed:
        path, request = f"/api/v1/tokens/{token_id}/withdraw", WithdrawalRequest(requeue=requeue)
        return self._read(Removed, self._send("POST", path, request, REMOVAL_TIMEOUT_S))

    def delete_job(self, job_id: int) -> Removed:
        return self._read(Removed, self._send("DELETE", f"/api/v1/jobs/{job_id}", timeout_s=REMOVAL_TIMEOUT_S))

    def delete_sweep(self, sweep_id: int) -> Removed:
        return self._read(Removed, self._send("DELETE", f"/api/v1/sweeps/{sweep_id}", timeout_s=REMOVAL_TIMEOUT_S))

    def reinstate(self, job_id: int) -> Job:
        """Queue a check of the job's barred winner, and return the new job."""
        return self._read(Job, self._send("POST", f"/api/v1/jobs/{job_id}/reinstate"))

    def retire_device(self, device_id: int) -> DeviceStatus:
        return self._read(DeviceStatus, self._send("POST", f"/api/v1/devices/{device_id}/retire"))

    def prune(self, request: PruneRequest) -> Pruned:
        return self._read(Pruned, self._send("POST", "/api/v1/prunes", request, REMOVAL_TIMEOUT_S))

    def _submit(self, path: str, body: BaseModel, timeout_s: float, key: str | None = None) -> "httpx.Response":
        """Post a submission, and again under the same key if no answer comes, so that it is queued once."""
        if key is not None and not (key.isascii() and key.isprintable() and key == key.strip()):
            raise Rejected(0, "invalid_input", "an idempotency key is printable ASCII, with no space at either end")
        headers = {"Idempotency-Key": secrets.token_hex(16) if key is None else key}
        for pause_s in _RESUBMIT_AFTER_S:
            with suppress(Unreachable):
                return self._send("POST", path, body, timeout_s, _headers=headers)
            time.sleep(pause_s)
        return self._send("POST", path, body, timeout_s, _headers=headers)

    def _send(
        self,
        method: str,
        path: str,
        body: BaseModel | None = None,
        timeout_s: float = REPLY_TIMEOUT_S,
        _headers: dict[str, str] | None = None,  # named so as not to meet a problem's field in `query`
        **query: Any,
    ) -> "httpx.Response":
        import httpx

        try:
            reply = self._http.request(
                method,
                path,
                params={name: value for name, value in query.items() if value is not None},
                content=body.model_dump_json() if body else None,
                headers={"Content-Type": "application/json", **(_headers or {})} if body else None,
                timeout=httpx.Timeout(timeout_s, connect=min(timeout_s, CONNECT_TIMEOUT_S)),
            )
        except httpx.RequestError as error:
            cause = str(error) or type(error).__name__
            raise Unreachable(0, "unreachable", f"cannot reach the service at {self.url}: {cause}") from None
        if reply.is_success:
            return reply
        try:
            detail = ErrorReply.model_validate_json(reply.content).error
        except ValidationError:
            raise self._foreign(reply.status_code) from None
        raise _ERRORS.get(reply.status_code, ServiceError)(reply.status_code, detail.code, detail.message)

    def _read(self, model: type[M], reply: "httpx.Response") -> M:
        try:
            return model.model_validate_json(reply.content)
        except ValidationError:
            raise self._foreign(reply.status_code) from None

    def _foreign(self, status: int) -> ServiceError:
        """Return the error for a reply from a proxy or another program, whose 404 or 409 says nothing about a job."""
        kind = _ERRORS[status] if status in (413, 502, 503, 504) else ServiceError
        return kind(status, "foreign_reply", f"{self.url} answered with HTTP {status}, but not as Tilewright does")
