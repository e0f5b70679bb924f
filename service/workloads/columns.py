"""What a table's columns mean, and how people write numbers in them."""

import re
from collections.abc import Mapping
from decimal import Decimal

from tilewright.kernels.catalog import OPERATIONS, AnyProblem, parse_problem
from tilewright.kernels.dtypes import canonical
from tilewright.kernels.errors import InvalidInput

_FIELDS = {name: field.annotation for op in OPERATIONS.values() for name, field in op.model_fields.items()}
_BOTH = {"heads": ("q_heads", "kv_heads"), "seq_len": ("q_len", "kv_len")}
_NAMES = {
    name.replace("_", ""): name for name in (*_FIELDS, *_BOTH, "trans_a", "trans_b", "order", "type_v", "count")
} | {
    **dict.fromkeys(("calls", "callcount", "callsperforward"), "count"),
    "operation": "op",
    "datatype": "dtype",
    "typek": "dtype",
    "batchsize": "batch",
    "batchcount": "batch",
    "headdimk": "head_dim",
    "headdimv": "v_dim",
    "atranspose": "trans_a",
    "btranspose": "trans_b",
    "transposea": "trans_a",
    "transposeb": "trans_b",
}
_TRANSPOSED = dict.fromkeys(("n", "0", "no", "false"), "n") | dict.fromkeys(("t", "c", "1", "yes", "true"), "t")
_MIRRORED = {"m": "n", "n": "m", "lda": "ldb", "ldb": "lda"}

_QUANTISED = re.compile(r"[it]?q\d", re.IGNORECASE)
_GROUPED = re.compile(r"([1-9]\d{0,2}([,.'’\s])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,]0+)?")
_SCIENTIFIC = re.compile(r"\d{1,20}([.,]\d{1,20})?[eE]\+?\d{1,2}")


def name_of(title: str) -> str | None:
    """The column's meaning, whatever its case and punctuation; None for a column that is not ours."""
    return _NAMES.get(re.sub(r"[\W_]", "", title.lower()))


def problem_of(cells: Mapping[str, str], comma_separated: bool) -> AnyProblem:
    fields = {name: _number(name, cell, comma_separated) for name, cell in cells.items()}
    fields.setdefault("op", _likeliest_op(set(fields)))
    if fields.keys() & {"n", "head_dim"}:  # beside sizes, a shape is only a label
        fields.pop("shape", None)
    for name, both in _BOTH.items():
        if name in fields:
            fields = dict.fromkeys(both, fields.pop(name)) | fields
    if quantised := [fields[name] for name in ("dtype", "type_v") if _QUANTISED.match(fields.get(name, ""))]:
        raise InvalidInput(f"the quantised type {quantised[0][:60]} is not supported")
    if (type_v := fields.pop("type_v", None)) and canonical(type_v) != canonical(fields.get("dtype", "f32")):
        raise InvalidInput(f"type_v={type_v} differs from the type of K")
    return parse_problem(row_major(fields))


def count_of(cell: str, comma_separated: bool) -> int:
    if whole := re.fullmatch(r"\+?([1-9]\d{0,17})(\.0*)?", _number("count", cell, comma_separated), re.ASCII):
        return int(whole[1])
    raise InvalidInput(f"a count is a whole number from 1 up, not {cell[:60]!r}")


def _likeliest_op(names: set[str]) -> str:
    if names & {"head_dim", "q_len", "kv_len", "seq_len"}:
        return "attention"
    if names & {"m", "k"}:
        return "gemm"
    return max(OPERATIONS, key=lambda op: (len(names & OPERATIONS[op].model_fields.keys()), op == "dot"))


def row_major(fields: dict[str, str]) -> dict[str, str]:
    if "trans_a" in fields or "trans_b" in fields:
        flags = [fields.pop(name, "n").lower() for name in ("trans_a", "trans_b")]
        if unknown := [flag for flag in flags if flag not in _TRANSPOSED]:
            raise InvalidInput(f"a transpose is N or T, not {unknown[0]!r}")
        layout = "".join(_TRANSPOSED[flag] for flag in flags)
        if fields.setdefault("layout", layout).lower() != layout:
            raise InvalidInput(f"layout={fields['layout']} contradicts the transposes {layout}")
    order = fields.pop("order", "row")
    if order.lower().startswith("row"):
        return fields
    if not order.lower().startswith("col"):
        raise InvalidInput(f"order is row or col, not {order!r}")
    # Column-major C = A·B is row-major Cᵀ = Bᵀ·Aᵀ on the same bytes.
    mirrored = {_MIRRORED.get(name, name): value for name, value in fields.items()}
    return mirrored | {"layout": fields.get("layout", "nn")[::-1]}


def _number(name: str, cell: str, comma_separated: bool) -> str:
    """The cell without a spreadsheet's number format. What is no number is left for the problem to refuse."""
    kind = int if name in (*_BOTH, "count") else _FIELDS.get(name)
    if kind not in (int, float):
        return cell
    if kind is int and (grouped := _GROUPED.fullmatch(cell)):
        # 4.096 can only be 4096, as sizes are whole. 4.000 could be either.
        if re.fullmatch(r"\d+\.000" if comma_separated else r"\d+[.,]000", cell):
            raise InvalidInput(f"{name}={cell} could be {cell[:-4]} or {cell[:-4]}000; write it without a separator")
        return grouped[1].replace(grouped[2], "")
    plain = cell.replace(",", ".").replace("−", "-") if re.fullmatch(r"[-−]?[\d,.eE+]+", cell) else cell
    if kind is int and _SCIENTIFIC.fullmatch(cell):
        exact = Decimal(plain)
        if "." in plain and int(exact.as_tuple().exponent) > 0:
            raise InvalidInput(f"{name}={cell} may have been rounded by a spreadsheet; write all its digits")
        return f"{exact:f}"
    return plain
