"""Tune this: a problem or a workload, with the built-in kernels or with one's own.

The page posts JSON, with its files in base64, so that a mistake leaves the chosen files in the form.
"""

import tomllib
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import PurePosixPath
from typing import Annotated, Any, TypeVar, get_args

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from pydantic import Base64Bytes, BaseModel, Field, ValidationError

from tilewright.kernels.catalog import OPERATIONS, by_name
from tilewright.kernels.device import Label
from tilewright.kernels.errors import InvalidInput, explain
from tilewright.kernels.user_operation import with_functions_read
from tilewright.kernels.user_signature import Signature, known_signatures, signatures_from
from tilewright.kernels.user_spec import KernelSpec
from tilewright.kernels.user_types import MAX_SOURCE_BYTES
from tilewright.protocol.jobs import MAX_PROBLEMS, JobOptions, JobRequest, SweepRequest
from tilewright.protocol.results import as_log
from tilewright.service import workloads
from tilewright.service.auth.scopes import Caller
from tilewright.service.db.engine import Database
from tilewright.service.errors import CannotServe
from tilewright.service.fleet import runners
from tilewright.service.http.context import CurrentCaller, Service
from tilewright.service.queue import submission
from tilewright.service.workloads.entry import Style
from tilewright.web import forms
from tilewright.web.forms import Mistakes
from tilewright.web.rendering import page_router, render

MAX_UPLOAD_BYTES = 20 * 2**20  # in base64 it stays within the limit of a request's body
WORKLOAD = "workload"

_OPTIONS = ("device", "family", "search", "priority", "cache", "objective", "check_only", "deterministic", "max_error")
_BUDGET = ("trials", "seconds")

T = TypeVar("T")
router, _page = APIRouter(), page_router()


class File(BaseModel):
    name: Label
    data: Base64Bytes


class Form(BaseModel):
    op: Label
    fields: dict[Label, Annotated[str, Field(max_length=4000)]] = {}
    workload: list[File] = Field([], max_length=1)
    kernel: list[File] = Field([], max_length=66)


@_page.get("/new")
def new_page(service: Service, request: Request, op: str = "gemm") -> Response:
    return render(
        request,
        "new.html",
        op=op,
        ops=list(dict.fromkeys([*OPERATIONS, *(each.name for each in known_signatures()), WORKLOAD])),
        inputs=() if op == WORKLOAD else [each for each in forms.inputs(op) if each.name != "signature"],
        families=[] if op == WORKLOAD else list(by_name(op)),
        devices=service.database.read(runners.statuses),
        given=request.query_params,
        most_bytes=MAX_UPLOAD_BYTES,
    )


router.include_router(_page)


@router.post("/new/preview")
def preview(request: Request, form: Form) -> Response:
    try:
        return render(request, "preview.html", workload=_workload(form))
    except Mistakes as mistakes:
        return _beside_fields(mistakes)


@router.post("/new")
async def submit(service: Service, caller: CurrentCaller, form: Form) -> Response:
    try:
        address = await run_in_threadpool(_queue, service.database, form, caller)
    except Mistakes as mistakes:
        return _beside_fields(mistakes)
    service.queued.notify()
    return JSONResponse({"location": address}, 201)


def _beside_fields(mistakes: Mistakes) -> Response:
    # An answer, and no failure: a browser reports every status from 400 up in its console.
    return JSONResponse({"mistakes": {name: as_log(text) for name, text in mistakes.by_field.items()}})


def _queue(database: Database, form: Form, caller: Caller) -> str:
    found: dict[str, str] = {}

    def noting(read: Callable[[Form], T]) -> T | None:
        """All the mistakes are shown at once."""
        try:
            return read(form)
        except Mistakes as mistakes:
            found.update(mistakes.by_field)
            return None

    options = noting(_options)
    of_options = {name: found.pop(name) for name in list(found)}  # they come after the problem's, as on the page
    own = options.kernel.signatures() if options and options.kernel else []
    with signatures_from(lambda: own) if own and form.op in (WORKLOAD, own[0].name) else nullcontext():
        workload = noting(partial(_workload, operations=own)) if form.op == WORKLOAD else None
        problem = None if form.op == WORKLOAD else noting(lambda form: forms.problem(form.op, form.fields))
    found |= of_options
    try:
        if options and problem:
            return f"/jobs/{submission.submit_job(database, JobRequest(problem=problem, **dict(options)), caller).id}"
        if options and workload:
            name = form.fields.get("name", "").strip() or form.workload[0].name
            counts = [entry.count for entry in workload.entries]
            sweep = SweepRequest(name=name, problems=workload.problems, counts=counts, **dict(options))
            return f"/sweeps/{submission.submit_sweep(database, sweep, caller).id}"
    except ValidationError as error:
        raise Mistakes.of(error, {"name": "name"}, "form") from None
    except CannotServe as refusal:
        found["form"] = str(refusal)
    except InvalidInput as error:
        found["kernel" if form.kernel else "form"] = str(error)
    raise Mistakes(found)


def _options(form: Form) -> JobOptions:
    fields: dict[str, Any] = {**forms.filled(form.fields, *_OPTIONS), "budget": forms.filled(form.fields, *_BUDGET)}
    try:
        return JobOptions(**fields, kernel=_kernel(form.kernel) if form.kernel else None)
    except ValidationError as error:
        raise Mistakes.of(error, {name: name for name in (*_OPTIONS, *_BUDGET)}, "family") from None


def _workload(form: Form, operations: Sequence[Signature] = ()) -> workloads.Workload:
    if not form.workload:
        raise Mistakes({WORKLOAD: "choose a file"})
    tokens = form.fields.get("tokens", "").replace(",", " ").split()
    if not all(word.isdecimal() and len(word) < 10 and int(word) for word in tokens):
        raise Mistakes({"tokens": "should be whole numbers from 1 up, such as 1, 16, 2048"})
    sizes = forms.filled(form.fields, "context", "batch", "tensor_parallel")
    if wrong := [name for name, text in sizes.items() if not (text.isdecimal() and len(text) < 10 and int(text))]:
        raise Mistakes(dict.fromkeys(wrong, "should be a whole number from 1 up"))
    options = {"tokens": list(map(int, tokens)), **{name: int(text) for name, text in sizes.items()}}
    if (style := form.fields.get("style") or None) not in (None, *get_args(Style)):
        raise Mistakes({"style": f"should be one of {', '.join(get_args(Style))}"})
    said = (each.rpartition("=") for each in form.fields.get("columns", "").split(",") if each.strip())
    columns = {title: field.strip() for title, _, field in said}
    (file,) = form.workload
    try:
        workload = workloads.read(
            file.data,
            file.name,
            dtype=form.fields.get("dtype") or None,
            columns=columns,
            style=style,
            operations=operations,
            **options,
        )
    except InvalidInput as error:
        raise Mistakes({WORKLOAD: str(error)}) from None
    if len(workload.entries) > MAX_PROBLEMS:
        raise Mistakes({WORKLOAD: f"it has {len(workload.entries):,} problems, and a sweep holds {MAX_PROBLEMS:,}"})
    return workload


def _kernel(files: Sequence[File]) -> KernelSpec:
    """From memory alone: read from disk, an upload could name any of the service's files as its source or header."""
    if large := [file.name for file in files if len(file.data) > MAX_SOURCE_BYTES]:
        raise Mistakes({"kernel": f"{large[0]} is larger than the limit of {MAX_SOURCE_BYTES // 2**20} MiB"})
    texts = {file.name: file.data.decode("utf-8-sig", "replace").replace("\r\n", "\n") for file in files}
    specs = [name for name in texts if name.lower().endswith(".toml")]
    if len(specs) != 1:
        raise Mistakes({"kernel": "choose one .toml file, together with its source and headers"})
    try:
        return _spec(tomllib.loads(texts.pop(specs[0])), texts)
    except ValidationError as error:
        raise Mistakes({"kernel": f"{specs[0]}: {explain(error.errors())}"}) from None
    except (ValueError, RecursionError) as error:
        raise Mistakes({"kernel": f"{specs[0]}: {error}"}) from None


def _spec(fields: dict[str, Any], texts: Mapping[str, str]) -> KernelSpec:
    source = PurePosixPath(str(fields.get("source", ""))).name
    if source not in texts:
        raise InvalidInput(f"choose its source, {source}, as well" if source else "source is missing")
    headers = {name: text for name, text in texts.items() if name != source and not name.endswith(".py")}
    if "operation" in fields:
        fields["operation"] = with_functions_read(fields["operation"], lambda path: texts.get(path.name))
    return KernelSpec.model_validate(fields | {"source": source, "code": texts[source], "headers": headers})
