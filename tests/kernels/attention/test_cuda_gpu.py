"""The CUDA attention families under the product's checks."""

import csv
from pathlib import Path

import pytest

from tests.support.kernels import assert_correct, local_device, sample_configs
from tilewright.kernels.attention.cuda import FAMILIES
from tilewright.kernels.attention.problem import Attention

pytestmark = pytest.mark.gpu

HOPPER, DECODE, MMA, SIMT = FAMILIES
WORKLOADS = Path(__file__).parents[4] / "shared" / "workloads"
EVERY_OPTION = {"causal": 1, "mask": 1, "max_bias": 8, "softcap": 10, "sinks": 1, "layout": "bshd"}


def label(value):
    return "-".join(f"{name}={each}" for name, each in value.items()) if isinstance(value, dict) else value.name


def device_for(family, problem):
    device = local_device("cuda").device
    if reason := family.unfit(problem, device):
        pytest.skip(f"{family.name} {reason}")
    return device


def table(name):
    if not (WORKLOADS / name).exists():
        pytest.skip(f"{name} is absent")
    with (WORKLOADS / name).open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("family", "fields"),
    [
        (HOPPER, {"head_dim": 64, "dtype": "f16"}),
        (DECODE, {"head_dim": 128, "q_len": 1, "kv_len": 3000}),
        (MMA, {"head_dim": 128, "causal": 1}),
        (SIMT, {"head_dim": 64, "dtype": "f32", "causal": 1}),
        (HOPPER, {"head_dim": 128, "causal": 1, "sinks": 1}),
        (DECODE, {"head_dim": 111, "q_len": 5, "dtype": "f16", **EVERY_OPTION}),
        (MMA, {"head_dim": 111, "v_dim": 37, "dtype": "f16", **EVERY_OPTION}),
        (SIMT, {"head_dim": 111, "v_dim": 300, "dtype": "f64", **EVERY_OPTION}),
        (HOPPER, {"head_dim": 128, "mask": 1}),
        (DECODE, {"head_dim": 576, "v_dim": 512, "q_len": 2, "mask": 1}),
        (MMA, {"head_dim": 576, "v_dim": 512, "mask": 1, "max_bias": 1000}),
        (SIMT, {"head_dim": 576, "dtype": "f32", "mask": 1, "max_bias": 1000, "sinks": 1}),
        (HOPPER, {"head_dim": 72, "v_dim": 136, "dtype": "f16", **EVERY_OPTION}),
        (HOPPER, {"head_dim": 256, "layout": "bshd", "softcap": 1e6}),
        (HOPPER, {"head_dim": 40, "v_dim": 8, "kv_len": 523, "mask": 1}),
        (MMA, {"head_dim": 40, "dtype": "f16", "sinks": 1}),
    ],
    ids=label,
)
def test_sampled_configs_pass_every_check(family, fields):
    """The default sizes give each persistent block several works."""
    sizes = {"batch": 3, "q_heads": 24, "kv_heads": 6, "q_len": 600, "kv_len": 520, "dtype": "bf16"}
    problem = Attention(**sizes | fields)
    assert_correct(family, problem, sample_configs(family, problem, device_for(family, problem), 5))


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("family", FAMILIES, ids=label)
def test_flash_attention_test_lengths(family, causal):
    for lengths in table("flash_attention_test_lengths.csv"):
        dtype = "f32" if family is SIMT else "f16"
        problem = Attention(batch=2, q_heads=6, kv_heads=3, head_dim=64, causal=causal, dtype=dtype, **lengths)
        assert_correct(family, problem, [family.safe(problem, device_for(family, problem))], full=False)
