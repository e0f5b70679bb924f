"""The three styles in which a model's calls can be listed.

transformers   as the model's own code makes them, and as `tilewright.torch.record()` sees them
plain          Q, K and V in one GEMM, gate and up in one, a GEMM for each expert, and no epilogues
serving        those projections too, grouped GEMMs, epilogues, and a decoder's attention ragged and paged
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilewright.kernels.plan import ceil_div
from tilewright.protocol.aten import Fields
from tilewright.protocol.traces import Call
from tilewright.service.workloads.entry import Style
from tilewright.service.workloads.models.roles import Role, role_of

PAGE_SIZE = 16

_FUSED_WITH = {Role.QUERY: "qkv", Role.KEY_OR_VALUE: "qkv", Role.GATE_OR_UP: "gate and up"}


def in_style(calls: Sequence[Call], style: Style, notes: list[str]) -> Iterator[Call]:
    if style == "transformers":
        yield from calls
        return
    for call in _with_projections_fused(calls, notes):
        fields = call.fields
        if style == "serving":
            yield replace(call, fields=fields | _as_served(call))
        elif fields["op"] == "grouped_gemm":
            notes.append("tokens are taken to spread evenly over the experts; --style serving gives grouped GEMMs")
            busy = min(fields["groups"], fields["m"])
            each = {name: value for name, value in fields.items() if name != "groups"}
            each |= {"op": "gemm", "m": ceil_div(fields["m"], busy), "layout": "nt"}
            yield replace(call, fields=each, count=call.count * busy)
        else:
            yield replace(call, fields={name: value for name, value in fields.items() if name != "bias"})


def _as_served(call: Call) -> Fields:
    fields = call.fields
    if fields["op"] == "gemm" and call.activation:
        return {"activation": call.activation}
    if fields["op"] == "attention" and fields["causal"] and not fields.get("mask"):
        return {"ragged": 1, "layout": "bshd", "page_size": PAGE_SIZE if fields["kv_len"] > fields["q_len"] else 0}
    return {}


def _with_projections_fused(calls: Sequence[Call], notes: list[str]) -> Iterator[Call]:
    groups: dict[object, list[Call]] = {}
    for call in calls:
        role, key = role_of(call.layer), object()
        if call.input_id and role in _FUSED_WITH:
            same = [call.fields.get(name) for name in ("m", "k", "dtype", "layout")]
            key = (call.layer.rpartition(".")[0], call.input_id, _FUSED_WITH[role], *same)
        groups.setdefault(key, []).append(call)
    fused = {}
    for group in groups.values():
        if len(group) == 1:
            yield group[0]
            continue
        fused[" + ".join(call.layer.rpartition(".")[2] for call in group)] = None
        fields = {name: value for call in group for name, value in call.fields.items() if name != "ldb"}
        swiglu = len(group) == 2 and {call.activation for call in group} == {"silu", None}
        fields["n"] = sum(call.fields["n"] for call in group)
        yield replace(group[0], fields=fields, activation="swiglu" if swiglu else None)
    if fused:
        notes.append(f"fused into one GEMM each: {'; '.join(fused)}. --style transformers keeps them apart")
