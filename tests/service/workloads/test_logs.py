import json

import pytest

from tilewright import InvalidInput
from tilewright.service import workloads

LINEAR = "gemm m=64 n=6144 k=4096 layout=nt dtype=bf16"
TUNABLE = "GemmTunableOp_BFloat16_TN,tn_6144_64_4096_ld_4096_4096_6144"
HIP = "hipblaslt-bench --api_method c -m 6144  -n 64 -k 4096 --lda 4096 --alpha -1.0 --transA T --transB N "
LLAMA = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8}
LLAMA |= {"num_hidden_layers": 32, "vocab_size": 128256, "torch_dtype": "bfloat16", "head_dim": None}


def cublaslt(a, b, d, compute, level="Trace"):
    parts = zip("ABCD", (a, b, d, d), strict=True)
    described = " ".join(f"{name}=0X7F00 {name}desc=[{text}]" for name, text in parts)
    return f"[2025-01-01 10:00:00][cublasLt][77][{level}][cublasLtMatmul] {described} computeDesc=[{compute}] beta=0"


def bf16_trace(level="Trace"):
    a, b, d = (f"type=R_16BF rows={r} cols={c} ld={r}" for r, c in ((4096, 6144), (4096, 64), (6144, 64)))
    return cublaslt(a, b, d, "computeType=COMPUTE_32F scaleType=R_32F transa=OP_T", level)


def read(text, **options):
    return workloads.read(text.encode(), "file", **options)


def counts(workload):
    return {entry.problem.key: entry.count for entry in workload.entries}


@pytest.mark.parametrize(
    ("line", "key"),
    [
        (TUNABLE, LINEAR),
        (f"\x1b[32m{TUNABLE}\x1b[0m", LINEAR),
        ("GemmAndBiasTunableOp_BFloat16_TN,tn_6144_64_4096,Gemm_Hipblaslt_1,0.02", LINEAR),
        (
            "GemmTunableOp_tf32_NT,nt_2_3_4_ld_8_9_10",
            "gemm m=3 n=2 k=4 layout=tn compute=tf32 lda=9 ldb=8 ldc=10 dtype=f32",
        ),
        ("GemmStridedBatchedTunableOp_double_NN,nn_2_3_4_B_5_ld_2_4_2", "gemm m=3 n=2 k=4 batch=5 dtype=f64"),
        (HIP + "--use_e --a_type bf16_r --b_type bf16_r --d_type bf16_r --compute_type f32_r", LINEAR),
        ("[rank 0] ./rocblas-bench -f gemm -r h --transposeB=T -m 2 -n 3 -k 4", "gemm m=3 n=2 k=4 layout=tn dtype=f16"),
        ("rocblas-bench -f gemm_strided_batched -m 2 -n 3 -k 4 --batch_count 5", "gemm m=3 n=2 k=4 batch=5 dtype=f32"),
        ("./rocblas-bench -f dot -r f64_r -n 9 --incx -2 --incy 1", "dot n=9 incx=-2 dtype=f64"),
        (bf16_trace(), LINEAR),
        (
            cublaslt(
                *(f"type=R_32F rows={r} cols={c} batchCount=5" for r, c in ((2, 4), (3, 4), (2, 3))), "transb=OP_T"
            ),
            "gemm m=3 n=2 k=4 layout=tn batch=5 dtype=f32",
        ),
    ],
)
def test_a_column_major_call_becomes_a_row_major_problem(line, key):
    assert counts(read(f"{line}\r\n\r\n{line}")) == {key: 2}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_BFloat16_TN,tn_1_2_3", "ScaledGemm"),
        ("GemmTunableOp_c10::complex<float>_NN,nn_1_2_3", "complex"),
        ("GemmTunableOp_Half_TN,tn_6144_64", "expected a shape"),
        ("GemmTunableOp_Half_NN,nn_8_8_8_ld_4_8_8", "shorter than a row"),
        (HIP + "--a_type f8_r", "f8_r"),
        (HIP + "--a_type f16_r --d_type f32_r", "mixes"),
        ("./rocblas-bench -f gemv -m 4 -n 4", "gemv"),
        (bf16_trace()[:150], "cut short"),
        ("Loading checkpoint shards", "no call"),
    ],
)
def test_a_skipped_line_has_its_number_and_reason(line, cause):
    workload = read(f"Validator,PT_VERSION,2.5.0\n{line}\n{TUNABLE}\n")
    (skipped,) = workload.skipped
    assert (counts(workload), skipped[:8], cause in skipped) == ({LINEAR: 1}, "line 2: ", True)


def test_calls_are_counted_once_each():
    assert counts(read(f"{bf16_trace('Api')}\n{bf16_trace()}\n")) == {LINEAR: 1}
    assert counts(read(f"     32 {HIP} -r bf16_r\n")) == {LINEAR: 32}


def test_a_dense_model():
    assert counts(read(json.dumps(LLAMA), tokens=[64, 64], context=100)) == {
        LINEAR: 32,
        "gemm m=64 n=4096 k=4096 layout=nt dtype=bf16": 32,
        "gemm m=64 n=28672 k=4096 layout=nt dtype=bf16": 32,
        "gemm m=64 n=4096 k=14336 layout=nt dtype=bf16": 32,
        "gemm m=64 n=128256 k=4096 layout=nt dtype=bf16": 1,
        "attention q_heads=32 kv_heads=8 q_len=64 kv_len=100 head_dim=128 causal=1 dtype=bf16": 32,
    }


def test_a_nested_mixture_whose_heads_are_wider_than_its_hidden_size_implies():
    text = LLAMA | {"hidden_size": 2048, "head_dim": 128, "num_key_value_heads": 4, "num_hidden_layers": 48}
    text |= {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "vocab_size": None}
    workload = read(json.dumps({"vision_config": LLAMA, "text_config": text}), tokens=[2048], dtype="half")
    assert [(*(getattr(each.problem, size) for size in "mnk"), each.count) for each in workload.entries[:-1]] == [
        (2048, 5120, 2048, 48),
        (2048, 2048, 4096, 48),
        (2048, 128, 2048, 48),
        (128, 1536, 2048, 6144),
        (128, 2048, 768, 6144),
    ]
    assert {problem.dtype for problem in workload.problems} == {"f16"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"n_embd": 768}', "hidden_size is missing"), ('{"hidden_size": 1,', "not JSON"), (bf16_trace("Api"), "LEVEL=2")],
)
def test_a_file_of_no_use_says_why(text, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(text)
