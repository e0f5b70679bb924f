"""The logs of BLAS libraries: a call in each line, and always column-major."""

import io
import re
from functools import lru_cache

from tilewright.kernels.catalog import AnyProblem, parse_problem
from tilewright.kernels.errors import InvalidInput
from tilewright.service.workloads import columns
from tilewright.service.workloads.entry import Entry

Fields = dict[str, str]

_TUNABLE = re.compile(r'\b(?P<call>\w*?)TunableOp_(?P<type>[^,;\t"]*)"?\s*[,;\t]\s*"?(?P<shape>[^,;\s"]*)')
_TUNABLE_SHAPE = re.compile(
    r"(?P<trans_a>[ntc])(?P<trans_b>[ntc])_(?P<m>\d+)_(?P<n>\d+)_(?P<k>\d+)(?:_B_(?P<batch>\d+))?"
    r"(?:_ld_(?P<lda>\d+)_(?P<ldb>\d+)_(?P<ldc>\d+))?",
    re.IGNORECASE,
)
_BENCH = re.compile(r"(?P<tool>hipblaslt|rocblas)-bench\b(?P<flags>.*)")
_BENCH_FLAG = re.compile(r"(?<!\S)--?([A-Za-z]\w*)(?:=|\s+)(-\d[\w.]*|\w[\w.]*)")
_BENCH_NAMES = {
    **{name: name for name in ("m", "n", "k", "lda", "ldb", "ldc", "incx", "incy")},
    **{"sizem": "m", "sizen": "n", "sizek": "k", "ldd": "ldc", "batch_count": "batch"},
    **{"transA": "trans_a", "transposeA": "trans_a", "transB": "trans_b", "transposeB": "trans_b"},
}
_CUBLASLT = re.compile(r"\[Trace\]\[cublasLt\w*Matmul\]")
_CUBLASLT_PART = re.compile(r"\b(\w{1,20})[dD]esc=\[([^\[\]]*)\]")
_REPEATS = re.compile(r"\s*([1-9]\d{0,14})\s+\S*(?:-bench|TunableOp_)")  # as `sort | uniq -c` writes them
_TYPES = {
    **{"h": "f16", "s": "f32", "d": "f64", "f16_r": "f16", "bf16_r": "bf16", "f32_r": "f32", "f64_r": "f64"},
    **{"r_16f": "f16", "r_16bf": "bf16", "r_32f": "f32", "r_64f": "f64"},
    **{"half": "f16", "bfloat16": "bf16", "float": "f32", "double": "f64", "tf32": "f32"},
}
_REDUCED = {
    **dict.fromkeys(("tf32", "xf32_r", "c_xf32_r", "compute_32f_fast_tf32"), "tf32"),
    "compute_32f_fast_16f": "f16",
}
_LONGEST_LINE = 4000


def is_log(text: str) -> bool:
    return bool(re.search(r"Gemm\w{0,20}TunableOp_|(?:hipblaslt|rocblas)-bench\s+-|\]\[cublasLt\]\[", text))


def read(text: str) -> tuple[list[Entry], list[str]]:
    entries, others = [], 0
    for number, whole in enumerate(io.StringIO(text, newline=None), 1):
        line = whole[:_LONGEST_LINE]
        if not line.strip(" \t\n,;\x1a") or line.lstrip(' "').startswith(("#", "Validator")):
            continue
        if "[cublasLt]" in line and not _CUBLASLT.search(line):
            others += 1
            continue
        try:
            repeats = _REPEATS.match(line)
            entries.append(Entry(f"line {number}", _problem(*_fields(line).items()), int(repeats[1]) if repeats else 1))
        except InvalidInput as error:
            entries.append(Entry(f"line {number}", fault=str(error)))
    if others and not entries:
        raise InvalidInput("it has no [Trace] line of cublasLtMatmul; log with CUBLASLT_LOG_LEVEL=2")
    return entries, [f"ignoring the lines of cuBLASLt that trace no matmul: {others:,}"] if others else []


def _fields(line: str) -> Fields:
    if _CUBLASLT.search(line):
        return _cublaslt(line)
    if bench := _BENCH.search(line):
        return _bench(bench["tool"], bench["flags"])
    if "TunableOp_" in line and (tunable := _TUNABLE.search(line)):
        return _tunable(*tunable.groups())
    raise InvalidInput("it is no call of TunableOp, hipBLASLt, rocBLAS or cuBLASLt")


@lru_cache(maxsize=4096)  # a log repeats a few calls many times
def _problem(*pairs: tuple[str, str]) -> AnyProblem:
    fields = dict(pairs)
    if fields.get("op") == "dot":
        return parse_problem(fields)
    return parse_problem(columns.row_major(fields | {"op": "gemm", "order": "col"}))


def _types(names: list[str], compute: str = "") -> Fields:
    """Of the operands, which must agree."""
    if unknown := [name for name in names if name.lower() not in _TYPES]:
        raise InvalidInput(f"the type {unknown[0][:60]} is not supported, only f16, bf16, f32 and f64")
    if len(dtypes := {_TYPES[name.lower()] for name in names}) > 1:
        raise InvalidInput(f"it mixes the types {' and '.join(sorted(dtypes))}; inputs and output must have one")
    dtype, reduced = dtypes.pop(), _REDUCED.get(compute.lower())
    return {"dtype": dtype} | ({"compute": reduced} if reduced and dtype == "f32" else {})


def _tunable(call: str, type_and_layout: str, shape: str) -> Fields:
    if call not in ("Gemm", "GemmAndBias", "GemmStridedBatched"):
        raise InvalidInput(
            f"{call[:60]}TunableOp_{type_and_layout[:60]} is not supported, only plain and batched GEMMs"
        )
    element = type_and_layout.rpartition("_")[0] or type_and_layout
    types = _types([element], element)
    if not (sizes := _TUNABLE_SHAPE.fullmatch(shape)):
        raise InvalidInput(f"expected a shape like tn_6144_64_4096, not {shape[:60]!r}")
    return {name: value for name, value in sizes.groupdict().items() if value} | types


def _bench(tool: str, words: str) -> Fields:
    pairs = _BENCH_FLAG.findall(words)
    flags = dict(pairs)
    fields = {_BENCH_NAMES[name]: value for name, value in pairs if name in _BENCH_NAMES}
    function = flags.get("f") or flags.get("function") or ("gemm" if tool == "rocblas" else "matmul")
    precision = flags.get("r") or flags.get("precision") or ("f32_r" if tool == "rocblas" else "f16_r")
    if function == "dot":
        return {"op": "dot", **_without(fields, ("m", "k", "ld", "trans", "batch")), **_types([precision])}
    if not re.fullmatch(r"matmul|gemm(_strided)?(_batched)?(_ex)?", function) or "--grouped_gemm" in words:
        raise InvalidInput(f"{'a grouped GEMM' if function == 'matmul' else function} is not supported")
    a_type = flags.get("a_type", precision)
    names = [a_type, flags.get("b_type", a_type), flags.get("d_type") or flags.get("c_type", a_type)]
    compute = "tf32" if flags.get("math_mode") == "1" else flags.get("compute_type", "")
    return _without(fields, ("inc",)) | _types(names, compute)


def _without(fields: Fields, prefixes: tuple[str, ...]) -> Fields:
    return {name: value for name, value in fields.items() if not name.startswith(prefixes)}


def _cublaslt(line: str) -> Fields:
    parts = {name: dict(re.findall(r"(\w+)=(\S+)", text)) for name, text in _CUBLASLT_PART.findall(line)}
    try:
        a, b, d, how = (parts[name] for name in ("A", "B", "D", "compute"))
        if any(each.get("order", "ORDER_COL") != "ORDER_COL" for each in (a, b, d)):
            raise InvalidInput("only column-major matrices (ORDER_COL) are supported")
        trans_a, trans_b = (how.get(name, "OP_N").removeprefix("OP_") for name in ("transa", "transb"))
        return {
            **{"m": d["rows"], "n": d["cols"], "k": a["cols" if trans_a == "N" else "rows"]},
            **{"trans_a": trans_a, "trans_b": trans_b, "batch": d.get("batchCount", "1")},
            **{name: each["ld"] for name, each in (("lda", a), ("ldb", b), ("ldc", d)) if "ld" in each},
            **_types([a["type"], b["type"], d["type"]], how.get("computeType", "")),
        }
    except KeyError as missing:
        raise InvalidInput(f"it does not describe {missing.args[0]}; is the line cut short?") from None
