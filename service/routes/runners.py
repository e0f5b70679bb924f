"""Routes for runners. Each may be repeated if its reply was lost."""

import time

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from tilewright.protocol.fleet import Claim, Finish, Lease, Report
from tilewright.service import leases
from tilewright.service.claims import Poll
from tilewright.service.context import Service, pause
from tilewright.service.replies import documented

router = APIRouter(tags=["runners"])


@router.post("/claims", response_model=Lease, responses={204: {"description": "No job came within `wait_s`."}})
async def claim_job(service: Service, request: Request, claim: Claim) -> Lease | Response:
    """Register the device, and lease the first job that it can serve: by priority, then by age."""
    deadline = time.monotonic() + claim.wait_s
    poll = await run_in_threadpool(Poll, service.database, claim, service.lease_s)
    while not await request.is_disconnected():
        ring = service.queued.next
        if lease := await run_in_threadpool(poll.look):
            return lease
        if not service.patient(deadline):
            break
        await pause(ring, deadline - time.monotonic())
    else:
        await run_in_threadpool(poll.leave)
    return Response(status_code=204)


@router.post("/jobs/{job_id}/reports", status_code=204, responses=documented(404, 409))
def report_trials(service: Service, job_id: int, report: Report) -> None:
    """Store trials, and renew the lease."""
    service.database.write(leases.report, job_id, report, service.lease_s)


@router.post("/jobs/{job_id}/finish", status_code=204, responses=documented(404, 409))
async def finish_attempt(service: Service, job_id: int, finish: Finish) -> None:
    """Store the last trials, and end the attempt."""
    await run_in_threadpool(service.database.write, leases.finish, job_id, finish, service.lease_s)
    (service.queued if finish.outcome.state == "released" else service.ended).ring()
