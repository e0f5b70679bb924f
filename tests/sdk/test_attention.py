"""The direct calls for attention, beside PyTorch's own in float64, on the CPU and on a GPU."""

import math

import pytest

import tilewright
from tests.support.kernels import local_device
from tilewright import InvalidInput

torch = pytest.importorskip("torch")

HEADS, KV_HEADS, WIDTH = 8, 2, 64


class Arrays:
    def __init__(self, device):
        self.device, self.dtype = device, torch.float32 if device == "cpu" else torch.bfloat16
        self.generator = torch.Generator(device).manual_seed(0)

    def normal(self, *shape):
        return torch.randn(shape, generator=self.generator, device=self.device, dtype=self.dtype)

    def ints(self, values):
        return torch.tensor(values, dtype=torch.int32, device=self.device)

    def assert_close(self, got, expected):
        tolerance = 1e-4 if self.device == "cpu" else 3e-2
        torch.testing.assert_close(got.double(), expected, atol=tolerance, rtol=tolerance)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def arrays(request):
    local_device("sycl" if request.param == "cpu" else "cuda")
    return Arrays(request.param)


def plain(q, k, v, mask=None, causal=False, window=0, scale=None):
    """The output and the log-sum-exp of [..., heads, length, width] arrays."""
    q, k, v = q.double(), *(each.double().repeat_interleave(HEADS // KV_HEADS, -3) for each in (k, v))
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5)
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    q_len, kv_len = scores.shape[-2:]
    behind = (torch.arange(q_len)[:, None] + kv_len - q_len - torch.arange(kv_len)).to(q.device)
    if causal or window:
        scores = scores.masked_fill((behind < 0) | (behind >= (window or math.inf)), -math.inf)
    return scores.softmax(-1).nan_to_num() @ v, scores.logsumexp(-1)


@pytest.mark.parametrize("shape", [(3, 1, 1, 50), (3, HEADS, 20, 50), (HEADS, 20, 50), (20, 50), (50,)])
def test_masks_broadcast_as_in_pytorch(arrays, shape):
    q, (k, v) = arrays.normal(3, 20, HEADS, WIDTH).transpose(1, 2), arrays.normal(2, 3, KV_HEADS, 50, WIDTH)
    visible = arrays.normal(*shape) > -0.5
    masks = [visible, visible.expand(3, HEADS, 20, 50), *([arrays.normal(*shape)] if len(shape) == 4 else [])]
    for mask in masks:
        arrays.assert_close(tilewright.attention(q, k, v, mask=mask), plain(q, k, v, mask)[0])


def test_an_expanded_mask_may_be_a_slice_of_a_longer_one(arrays):
    q, (k, v) = arrays.normal(3, HEADS, 20, WIDTH), arrays.normal(2, 3, KV_HEADS, 50, WIDTH)
    mask = (arrays.normal(3, 1, 1, 64) > -0.5)[..., 3:53].expand(3, HEADS, 20, 50)
    arrays.assert_close(tilewright.attention(q, k, v, mask=mask), plain(q, k, v, mask)[0])


def test_partial_results_merge_by_their_lse(arrays):
    q, (k, v) = arrays.normal(2, HEADS, 5, WIDTH), arrays.normal(2, 2, KV_HEADS, 300, WIDTH)
    parts = [
        tilewright.attention(q, k[:, :, own], v[:, :, own], scale=0.2, return_lse=True)
        for own in (slice(100), slice(100, 300))
    ]
    outs, lses = map(torch.stack, zip(*parts, strict=True))
    expected, lse = plain(q, k, v, scale=0.2)
    arrays.assert_close((outs * lses.softmax(0)[..., None]).sum(0), expected)
    arrays.assert_close(lses.logsumexp(0), lse)


@pytest.mark.parametrize("q_len", [1, 40])
def test_a_padded_cache_is_read_up_to_its_lengths(arrays, q_len):
    lengths = [0, 17, 128, 200]
    q, cache = arrays.normal(4, HEADS, q_len, WIDTH), arrays.normal(2, 4, KV_HEADS, 200, WIDTH)
    for entry, length in enumerate(lengths):
        cache[:, entry, :, length:] = math.nan
    out = tilewright.attention(q, *cache, kv_lens=arrays.ints(lengths), window=100)
    for entry, length in enumerate(lengths):
        arrays.assert_close(out[entry], plain(q[entry], *cache[:, entry, :, :length], window=100)[0])


def test_packed_sequences_of_changing_lengths(arrays):
    for lengths in ([(70, 70), (0, 5), (3, 0), (20, 200)], [(33, 65), (130, 130)], [(300, 301), (1, 9), (2, 1)]):
        q_starts, kv_starts = (torch.tensor([0, *each]).cumsum(0).tolist() for each in zip(*lengths, strict=True))
        q, (k, v) = arrays.normal(q_starts[-1], HEADS, WIDTH), arrays.normal(2, kv_starts[-1], KV_HEADS, WIDTH)
        starts, maxima = map(arrays.ints, (q_starts, kv_starts)), map(max, zip(*lengths, strict=True))
        out, lse = tilewright.ragged_attention(q, k, v, *starts, *maxima, causal=True, return_lse=True)
        for entry in range(len(lengths)):
            rows, keys = slice(*q_starts[entry : entry + 2]), slice(*kv_starts[entry : entry + 2])
            expected = plain(*(each.transpose(0, 1) for each in (q[rows], k[keys], v[keys])), causal=True)
            arrays.assert_close(out[rows].transpose(0, 1), expected[0])
            arrays.assert_close(lse[:, rows], expected[1])


def assert_paged(arrays, out, q, pages, table, lengths, window=0):
    for entry, length in enumerate(lengths):
        k, v = pages[:, table[entry].long()].flatten(1, 2)[:, :length].transpose(1, 2)
        arrays.assert_close(out[entry].transpose(0, 1), plain(q[entry].transpose(0, 1), k, v, None, True, window)[0])


@pytest.mark.parametrize(("page_size", "q_len"), [(16, 1), (1, 3), (24, 30)])
def test_pages_in_any_order_and_entries_past_the_end(arrays, page_size, q_len):
    lengths, width = [100, 0, 2 * page_size, 47], -(-100 // page_size)
    q, pages = arrays.normal(4, q_len, HEADS, WIDTH), arrays.normal(2, 5 * width, page_size, KV_HEADS, WIDTH)
    table = arrays.ints(torch.randperm(5 * width)[: 4 * width].view(4, width).tolist())
    table[1], table[2, 2:] = -1, -1
    out = tilewright.paged_attention(q, *pages, table, arrays.ints(lengths))
    assert_paged(arrays, out, q, pages, table, lengths)


@pytest.mark.parametrize("q_len", [1, 40])
def test_pages_before_the_window_can_be_freed(arrays, q_len):
    q, pages = arrays.normal(2, q_len, HEADS, WIDTH), arrays.normal(2, 41, 16, KV_HEADS, WIDTH)
    table, lengths = arrays.ints(torch.arange(1, 41).view(2, 20).tolist()), [320, 201]
    freed = table.clone()
    pages[:, 0] = math.nan
    for row, length in zip(freed, lengths, strict=True):
        row[: (length - q_len - 49) // 16] = 0
    out = tilewright.paged_attention(q, *pages, freed, arrays.ints(lengths), window=50)
    assert_paged(arrays, out, q, pages, table, lengths, window=50)


@pytest.mark.gpu
@pytest.mark.parametrize(("q_len", "window"), [(1, 0), (4, 300), (48, 0)])
def test_one_graph_serves_100_steps_of_changing_lengths_and_pages(q_len, window):
    local_device("cuda")
    arrays, batch, width = Arrays("cuda"), 6, 128
    q, pages = arrays.normal(batch, q_len, HEADS, WIDTH), arrays.normal(2, batch * width, 16, KV_HEADS, WIDTH)
    table, kv_lens = arrays.ints([[0] * width] * batch), arrays.ints([0] * batch)
    tilewright.paged_attention(q, *pages, table, kv_lens, window=window)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = tilewright.paged_attention(q, *pages, table, kv_lens, window=window)
    torch.manual_seed(0)
    for _ in range(100):
        lengths = (torch.rand(batch) ** 4 * (16 * width + 1)).int().tolist()
        q.normal_(), table.copy_(torch.randperm(batch * width).view(batch, width)), kv_lens.copy_(arrays.ints(lengths))
        graph.replay()
        assert_paged(arrays, out, q, pages, table, lengths, window)


def test_mistakes_are_named():
    arrays = Arrays("cpu")
    local_device("sycl")
    q, k, starts = arrays.normal(2, HEADS, 5, WIDTH), arrays.normal(2, KV_HEADS, 9, WIDTH), arrays.ints([0, 2])
    for message, call in {
        r"kv_lens must be i32 \[2\]": lambda: tilewright.attention(q, k, k, kv_lens=torch.tensor([1, 2])),
        r"broadcast against \[2, 8, 5, 9\]": lambda: tilewright.attention(q, k, k, mask=arrays.normal(3, 5, 9)),
        "window": lambda: tilewright.attention(q, k, k, window=-1),
        r"\[tokens, heads, width\]": lambda: tilewright.ragged_attention(q, k, k, starts, starts, 2, 2),
        "whole numbers": lambda: tilewright.ragged_attention(q[0], k[0], k[0], starts, starts, 2.5, 2),
        r"page_table as \[batch, pages\]": lambda: tilewright.paged_attention(q, k, k, starts, starts),
    }.items():
        with pytest.raises(InvalidInput, match=message):
            call()
