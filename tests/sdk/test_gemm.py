"""`tilewright.gemm` with epilogues and FP8, and `grouped_gemm`, against PyTorch's own operators in float64."""

import itertools

import numpy as np
import pytest

import tilewright

torch = pytest.importorskip("torch")
functional = torch.nn.functional
pytestmark = pytest.mark.usefixtures("unchecked")

ACTIVATIONS = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "silu": functional.silu,
    "swiglu": lambda x: functional.silu(x[..., : x.shape[-1] // 2]) * x[..., x.shape[-1] // 2 :],
}


@pytest.fixture
def draw(torch_device):
    torch.manual_seed(0)
    return lambda *shape, dtype=torch.bfloat16: torch.randn(shape, device=torch_device).to(dtype)


def assert_rounded(got, expected, dtype=torch.bfloat16, atol=1e-3):
    assert got.dtype == dtype
    torch.testing.assert_close(got.double(), expected, rtol=torch.finfo(dtype).eps, atol=atol)


def scales(draw, kind, m, n, k, *groups):
    """Both scales as `torch._scaled_mm` takes them, and each spread over its operand."""
    blocks = -(-k // 128)
    shapes = {"tensor": ((), ()), "row": ((m, 1), (1, n)), "block": ((m, blocks), (blocks, -(-n // 128)))}[kind]
    a, b = draw(*shapes[0], dtype=torch.float32).exp() / k, draw(*groups, *shapes[1], dtype=torch.float32).exp()
    if kind != "block":
        return a, b, a.double(), b.double().view(*groups, 1, -1)
    spread_b = b.repeat_interleave(128, -1).repeat_interleave(128, -2)[..., :k, :n]
    return a, b.mT.contiguous().mT, a.repeat_interleave(128, -1)[:, :k].double(), spread_b.double()


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_an_epilogue_is_rounded_once(draw, activation):
    x, weight, bias = draw(3, 7, 40) / 4, draw(48, 40), draw(48)
    expected = ACTIVATIONS[activation](x.double() @ weight.double().T + bias.double())
    residual = draw(*expected.shape)
    got = tilewright.gemm(x, weight.T, bias=bias, activation=activation, residual=residual)
    assert_rounded(got, expected + residual.double(), atol=1e-4)


def test_the_residual_may_be_the_output(draw):
    a, b, stream = draw(2, 9, 24), draw(2, 24, 16), draw(2, 9, 16)
    expected = a.double() @ b.double() + stream.double()
    assert tilewright.gemm(a, b, residual=stream, out=stream) is stream
    assert_rounded(stream, expected)


def test_a_wider_result_takes_a_bias_in_either_type(draw):
    a, b, bias = draw(9, 24), draw(24, 16), draw(16)
    for given, out_dtype in ((bias, torch.float32), (bias.float(), "FP32")):
        got = tilewright.gemm(a, b, bias=given, out_dtype=out_dtype)
        assert_rounded(got, a.double() @ b.double() + bias.double(), torch.float32, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "dtype"), [("tensor", torch.float8_e5m2), ("row", torch.float8_e4m3fn), ("block", torch.float8_e4m3fn)]
)
def test_fp8_takes_scales_as_pytorch_does(draw, kind, dtype):
    weight = draw(200, 300, dtype=dtype)
    for m in (1, 5, 3):
        x, (scale_a, scale_b, spread_a, spread_b) = draw(m, 300, dtype=dtype), scales(draw, kind, m, 200, 300)
        got = tilewright.gemm(x, weight.T, scale_a=scale_a, scale_b=scale_b)
        assert_rounded(got, (x.double() * spread_a) @ (weight.double().T * spread_b))


def test_fp8_scales_follow_the_leading_dimensions_of_a_and_escape_autocast(draw):
    x, weight = draw(2, 3, 32, dtype=torch.float8_e4m3fn), draw(16, 32, dtype=torch.float8_e4m3fn)
    scale_a, scale_b = draw(2, 3, 1, dtype=torch.float32) / 8, draw(16, dtype=torch.float32) / 8
    with torch.autocast(x.device.type, torch.bfloat16):
        got = tilewright.gemm(x, weight.T, scale_a=scale_a, scale_b=scale_b)
    assert_rounded(got, x.double() @ weight.double().T * scale_a * scale_b)


def by_group(a, b, ends):
    return torch.cat([a[first:end] @ b[group] for group, (first, end) in enumerate(itertools.pairwise([0, *ends]))])


@pytest.mark.parametrize("kind", [None, "tensor", "row", "block"])
def test_grouped_gemm_follows_the_offsets(draw, kind):
    dtype = torch.float8_e4m3fn if kind else torch.bfloat16
    x, weights = draw(70, 144, dtype=dtype), draw(4, 136, 144, dtype=dtype).mT
    scale_a, scale_b, spread_a, spread_b = scales(draw, kind, 70, 136, 144, 4) if kind else (None, None, 1, 1)
    for ends in ([10, 10, 69, 70], [0, 70, 70, 70]):
        offsets = torch.tensor(ends, dtype=torch.int32, device=x.device)
        got = tilewright.grouped_gemm(x, weights, offsets, scale_a=scale_a, scale_b=scale_b)
        assert_rounded(got, by_group(x.double() * spread_a, weights.double() * spread_b, ends))


@pytest.mark.gpu
@pytest.mark.parametrize("torch_device", ["cuda"], indirect=True)
def test_one_graph_serves_any_routing(draw):
    x, weights = draw(300, 256), draw(4, 512, 256).mT
    offsets, graph = torch.tensor([75, 150, 225, 300], dtype=torch.int32, device="cuda"), torch.cuda.CUDAGraph()
    tilewright.grouped_gemm(x, weights, offsets)
    with torch.cuda.graph(graph):
        got = tilewright.grouped_gemm(x, weights, offsets)
    for ends in ([0, 0, 0, 300], [1, 129, 129, 300], [300] * 4):
        offsets.copy_(torch.tensor(ends))
        graph.replay()
        assert_rounded(got, by_group(x.double(), weights.double(), ends))


@pytest.mark.gpu
@pytest.mark.parametrize("torch_device", ["cuda"], indirect=True)
@pytest.mark.parametrize("m", [8, 2048])
def test_a_launch_that_starts_early_waits_for_its_inputs(draw, m):
    """Each call reads what the one before wrote, as A and as the residual, and overwrites what that one read."""
    order = torch.randperm(2048, device="cuda")
    weight, start = torch.eye(2048, device="cuda").half()[order], torch.randint(-1, 2, (m, 2048), device="cuda").half()
    x, y, expected = start.clone(), torch.empty_like(start), start
    for _ in range(5):
        tilewright.gemm(x, weight.T, residual=x, out=y)
        tilewright.gemm(y, weight.T, residual=y, out=x)
    for _ in range(10):
        expected = expected[:, order] + expected
    assert torch.equal(x, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activation": "tanh"}, "activation=tanh"),
        ({"activation": "swiglu"}, "needs an even n"),
        ({"bias": torch.ones(4)}, r"bias must be f32 \[5\]"),
        ({"residual": torch.ones(3, 5).double()}, r"residual must be f32 \[3, 5\]"),
        ({"scale_a": torch.ones(()), "scale_b": torch.ones(())}, "only e4m3 and e5m2 have scales"),
        ({"scale_a": torch.ones(3, 1)}, "scale_a and scale_b must both be"),
        ({"scale_a": torch.ones(()), "scale_b": torch.ones(1, 5)}, "scale_a and scale_b must both be"),
        ({"out_dtype": torch.float8_e4m3fn}, "out_dtype"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(tilewright.InvalidInput, match=message):
        tilewright.gemm(torch.ones(3, 8), torch.ones(8, 5), **options)


@pytest.mark.parametrize("name", ["a", "b", "out"])
def test_a_foreign_byte_order_is_refused(name):
    arrays = {each: np.ones((4, 4), "float32") for each in ("a", "b", "out")}
    arrays[name] = arrays[name].astype(arrays[name].dtype.newbyteorder())
    with pytest.raises(tilewright.InvalidInput, match=r"byte order.*astype\('float32'\)"):
        tilewright.gemm(arrays["a"], arrays["b"], out=arrays["out"])


def test_offsets_must_be_i32_and_one_for_each_group():
    for offsets in (torch.tensor([1, 3]), torch.tensor([0, 1, 3], dtype=torch.int32)):
        with pytest.raises(tilewright.InvalidInput, match=r"offsets must be i32 \[2\]"):
            tilewright.grouped_gemm(torch.ones(3, 8), torch.ones(2, 8, 5), offsets)
