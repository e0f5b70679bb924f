"""cuDNN's own ragged, paged and windowed attention, which PyTorch does not offer. Needs `nvidia-cudnn-frontend`."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import cudnn
import torch

from tilewright.kernels.attention.problem import Attention
from tilewright.runners.backends.cuda.baselines.attention_tensors import Batch, Routine, Tensor

_TYPES = {
    torch.float16: cudnn.data_type.HALF,
    torch.bfloat16: cudnn.data_type.BFLOAT16,
    torch.int32: cudnn.data_type.INT32,
    torch.int64: cudnn.data_type.INT64,
}


def makers(problem: Attention) -> dict[str, Callable[[Batch], Routine]]:
    """The forms to try, by name. Packed tokens are tried padded too, for which cuDNN may have another kernel."""
    if problem.mask or problem.dtype not in ("f16", "bf16"):
        return {}
    if problem.page_size:
        forms = {"cudnn-paged": "paged"}
    elif problem.packed:
        forms = {"cudnn-ragged": "packed", "cudnn-ragged on a padded copy": "padded"}
    else:
        forms = {"cudnn-ragged": "padded"} if problem.ragged else {"cudnn-window": "padded"} if problem.window else {}
    return {name: partial(_routine, form) for name, form in forms.items()}


@cache
def _handle(stream: int) -> Any:
    handle = cudnn.create_handle()
    cudnn.set_stream(handle=handle, stream=stream)
    return handle


class _Graph:
    """A cuDNN graph, and the PyTorch tensor behind each of its own."""

    def __init__(self, batch: Batch) -> None:
        self._batch, self._handle = batch, _handle(batch.timer.stream.ptr)
        wide = {"intermediate_data_type": cudnn.data_type.FLOAT, "compute_data_type": cudnn.data_type.FLOAT}
        self.graph = cudnn.pygraph(io_data_type=_TYPES[batch.tensors["q"].dtype], handle=self._handle, **wide)
        self._bound: dict[Any, Tensor] = {}

    def tensor(self, data: Tensor, starts: Tensor | None = None, most: int = 0, described: Any = None) -> Any:
        """Describe four axes; or [tokens, heads, width], whose sequences have these starts and this longest length."""
        shape, strides = data.shape, data.stride()
        if starts is not None:
            shape, strides = (len(starts) - 1, shape[1], most, shape[2]), (most * strides[0], strides[1], strides[0], 1)
        if described is None:
            described = self.graph.tensor(dim=list(shape), stride=list(strides), data_type=_TYPES[data.dtype])
        else:
            described.set_output(True).set_dim(list(shape)).set_stride(list(strides))
        if starts is not None:
            described.set_ragged_offset(self.vector(starts.long() * data.stride(0)))
        self._bound[described] = data
        return described

    def vector(self, values: Tensor) -> Any:
        return self.tensor(values.view(-1, 1, 1, 1))

    def build(self, out: Tensor) -> Callable[[], Tensor]:
        try:
            self.graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        except cudnn.cudnnGraphNotSupportedError as error:
            raise ValueError(str(error)) from None
        workspace = torch.empty(max(1, self.graph.get_workspace_size()), dtype=torch.uint8, device=self._batch.card)

        def run() -> Tensor:
            self.graph.execute(self._bound, workspace, handle=self._handle)
            return out

        return run


def _routine(form: str, batch: Batch) -> Routine:
    problem, graph = batch.problem, _Graph(batch)
    options = _diagonals(batch)
    if problem.ragged:
        q_lens, kv_lens = (graph.vector(batch.integers(each)) for each in (batch.q_lens, batch.kv_lens))
        options |= {"use_padding_mask": True, "seq_len_q": q_lens, "seq_len_kv": kv_lens}
    if form == "paged":
        table = batch.tensors["page_table"].view(problem.batch, 1, -1, 1)
        options |= {f"paged_attention_{name}_table": graph.tensor(table) for name in "kv"}
        options |= {"paged_attention_max_seq_len_kv": problem.kv_len}
    q_starts, kv_starts = batch.starts() if form == "packed" else (None, None)
    q, k, v = [batch.tensors[name] for name in "qkv"] if form == "paged" else getattr(batch, form)
    keys = {name: graph.tensor(each, kv_starts, problem.kv_len) for name, each in (("k", k), ("v", v))}
    queries = graph.tensor(q, q_starts, problem.q_len)
    result, _ = graph.graph.sdpa(q=queries, **keys, generate_stats=False, attn_scale=problem.scale, **options)
    out = torch.zeros_like(q) if problem.v_dim == problem.head_dim else q.new_zeros(*q.shape[:-1], problem.v_dim)
    graph.tensor(out, q_starts, problem.q_len, result)
    return Routine(graph.build(out), padded=form == "padded")


def _diagonals(batch: Batch) -> dict[str, Any]:
    """The causal mask and the window, left out or aligned top-left where that means the same."""
    window = batch.problem.window
    if not (batch.causal or window):
        return {}
    alignment = cudnn.diagonal_alignment.TOP_LEFT if batch.square else cudnn.diagonal_alignment.BOTTOM_RIGHT
    band = {"diagonal_band_left_bound": window} if window else {}
    return {"diagonal_alignment": alignment, "diagonal_band_right_bound": 0, **band}
