import pytest

from tests.support.kernels import H100


@pytest.mark.parametrize(
    ("name", "model", "meant", "not_meant"),
    [
        ("node/cuda:0", "NVIDIA H100 80GB HBM3", ["0", "H100", " h100 80gb", "cuda:0", "gpu"], ["1", "100", "h", " "]),
        ("node/cuda:1", "NVIDIA L40S", ["1", "l40s", "node/cuda:1"], ["L4", "L40", "4", "cuda:10", "node"]),
        ("node/cuda:11", "NVIDIA A100-SXM4-80GB", ["11", "a100", "A100 SXM4"], ["1", "A10", "cuda:1", "a100 80gb"]),
        ("node/cuda:0", "NVIDIA GeForce RTX 4090", ["4090", "rtx-4090"], ["409", "-"]),
        ("node/sycl:0", "Intel(R) Xeon(R) (2 cores)", ["xeon", "Intel(R) Xeon(R) (2 cores)"], ["2"]),
    ],
)
def test_a_selector_matches_whole_words(name, model, meant, not_meant):
    device = H100.model_copy(update={"name": name, "model": model})
    assert [selector for selector in (*meant, *not_meant) if device.answers_to(selector)] == meant
