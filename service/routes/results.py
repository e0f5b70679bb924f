"""Routes for those who want to know what to run."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from tilewright.kernels.catalog import OPERATIONS, parse_problem
from tilewright.kernels.device import Label
from tilewright.protocol.fleet import DeviceStatus
from tilewright.protocol.jobs import Cache
from tilewright.protocol.lookups import Best
from tilewright.service import fleet, lookup
from tilewright.service.context import Service
from tilewright.service.replies import documented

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


@router.get("/best", responses=documented(404), openapi_extra={"parameters": [_PROBLEM]})
def best_config(
    service: Service,
    request: Request,
    device: Annotated[Label | None, Query(description="May be left out while one device model is known.")] = None,
    cache: Cache = "cold",
    kernel: Annotated[Label | None, Query(description="Consider this kernel alone.")] = None,
) -> Best:
    """The fastest config that passed every check on this problem, and that no job has caught out since or before."""
    fields = {name: value for name, value in request.query_params.items() if name not in ("device", "cache", "kernel")}
    return service.database.read(lookup.best, parse_problem(fields), device, cache, kernel)


@router.get("/devices")
def list_devices(service: Service) -> list[DeviceStatus]:
    """Every device that a runner has ever offered."""
    return service.database.read(fleet.statuses)
