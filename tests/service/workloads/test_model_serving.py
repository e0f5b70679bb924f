"""The problems of a served model: FP8, epilogues, grouped GEMMs, windows and pages. None of this needs PyTorch."""

import json

import pytest

from tilewright.service import workloads

QWEN = {"model_type": "qwen3_moe", "hidden_size": 1024, "num_attention_heads": 8, "num_key_value_heads": 2}
QWEN |= {"num_hidden_layers": 3, "mlp_only_layers": [0], "intermediate_size": 3072, "vocab_size": 5000}
QWEN |= {"num_experts": 16, "num_experts_per_tok": 2, "moe_intermediate_size": 384, "dtype": "float16"}
FP8 = {"type": "float", "num_bits": 8}


def read(config, **options):
    workload = workloads.read(json.dumps(config).encode(), "config.json", **{"tokens": [1], "batch": 32} | options)
    assert workload.skipped == []
    return workload


def count(workload, **fields):
    return sum(e.count for e in workload.entries if all(getattr(e.problem, k, None) == v for k, v in fields.items()))


def compressed(weights, inputs, **more):
    group = {"weights": FP8 | {"strategy": weights}, "input_activations": FP8 | {"strategy": inputs}}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}, **more}


def test_a_server_fuses_swiglu_groups_its_experts_and_pages_its_cache():
    served = read(QWEN, style="serving", tensor_parallel=2)
    assert count(served, op="gemm", m=32, n=3072, k=1024, activation="swiglu") == 1
    assert count(served, op="grouped_gemm", groups=16, m=64, n=384, k=1024) == 2
    assert count(served, op="grouped_gemm", groups=16, m=64, n=1024, k=192) == 2
    assert count(served, batch=32, q_heads=4, kv_heads=1, kv_len=2048, ragged=1, page_size=16, layout="bshd") == 3
    assert count(read(QWEN, style="serving", tokens=[2048]), ragged=1, page_size=0) == 3


def test_only_a_server_has_a_bias_in_its_fused_projections():
    config = {"model_type": "qwen2", "num_hidden_layers": 2}
    assert [count(read(config, style=style), n=3 * 4096, bias=1) for style in ("plain", "serving")] == [0, 2]


@pytest.mark.parametrize("style", ["plain", "serving"])
@pytest.mark.parametrize(
    ("settings", "scale"),
    [
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, "block"),
        ({"quant_method": "fp8"}, "tensor"),
        ({"quant_method": "fbgemm_fp8"}, "row"),
        (compressed("channel", "token"), "row"),
    ],
)
def test_a_model_in_fp8_keeps_its_type_in_its_routers_its_head_and_its_attention(settings, scale, style):
    workload = read(QWEN | {"quantization_config": settings}, style=style)
    kept = [each for each in workload.problems if each.dtype == "f16"]
    assert [getattr(each, "n", each.op) for each in kept] == [16, 5000, "attention"]
    others = {(each.dtype, each.scale, each.out_dtype) for each in workload.problems if each not in kept}
    assert others == {("e4m3", scale, "f16")}


@pytest.mark.parametrize(
    ("exempt", "in_fp8"), [("model.layers.2.self_attn.o_proj", 2), (r"re:.*self_attn\.o_proj$", 0), ("o_proj", 0)]
)
def test_layers_that_the_config_exempts_keep_their_type(exempt, in_fp8):
    workload = read(QWEN | {"quantization_config": compressed("tensor", "tensor", ignore=[exempt])})
    assert [count(workload, n=1024, k=1024, dtype=dtype) for dtype in ("e4m3", "f16")] == [in_fp8, 3 - in_fp8]


def test_a_dtype_replaces_the_quantisation():
    assert count(read(QWEN, dtype="e4m3"), n=1536, k=1024, dtype="e4m3", scale="tensor") == 3
    assert count(read(QWEN | {"quantization_config": {"quant_method": "fp8"}}, dtype="bf16"), dtype="e4m3") == 0


def test_a_window_is_kept_where_it_hides_keys():
    config = {"model_type": "gemma2", "num_hidden_layers": 4, "sliding_window": 512}
    prompt = read(config, tokens=[2048])
    assert (count(prompt, window=512, kv_len=2048, softcap=50), count(prompt, window=0, softcap=50)) == (2, 2)
    assert count(read(config), window=0, kv_len=512) == 2


def test_a_table_may_have_both_meanings_of_scale():
    table = "op;m;n;k;heads;seq_len;head_dim;dtype;scale\ngemm;8;8;8;;;;e4m3;row\nattention;;;;2;8;16;f16;0,125\n"
    assert [each.scale for each in workloads.read(table.encode(), "file").problems] == ["row", 0.125]
