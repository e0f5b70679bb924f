"""A Hugging Face config.json: the GEMMs and the attention of one forward pass of a decoder, for each token count."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from tilewright.kernels.catalog import parse_problem
from tilewright.kernels.errors import InvalidInput, explain
from tilewright.kernels.plan import ceil_div
from tilewright.kernels.problem import Size
from tilewright.service.workloads.entry import Entry

DEFAULT_TOKENS = (1, 16, 2048)
DEFAULT_CONTEXT = 2048

_UNMODELLED = {
    "kv_lora_rank": "its latent attention is taken as ordinary attention",
    "quantization_config": "its weights are quantised, and are taken as unquantised",
}


class _Decoder(BaseModel):
    hidden_size: Size
    intermediate_size: Size
    num_attention_heads: Size
    num_key_value_heads: Size | None = None
    head_dim: Size | None = None
    num_hidden_layers: Size = 1
    vocab_size: Size | None = None
    attn_logit_softcapping: float | None = None
    dtype: str | None = Field(None, validation_alias=AliasChoices("dtype", "torch_dtype"))
    experts: int = Field(0, ge=0, validation_alias=AliasChoices("num_local_experts", "num_experts", "n_routed_experts"))
    num_experts_per_tok: int = Field(1, ge=0)
    moe_intermediate_size: Size | None = None
    shared_expert_intermediate_size: int = Field(0, ge=0)
    n_shared_experts: int = Field(0, ge=0)
    first_k_dense_replace: int = Field(0, ge=0)

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def width(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    def linears(self, tokens: int) -> Iterator[tuple[str, int, int, int, int]]:
        """Each as its name, m, n, k and count. QKV is fused, and so are gate and up."""
        hidden, layers, heads = self.hidden_size, self.num_hidden_layers, self.num_attention_heads
        yield "qkv", tokens, (heads + 2 * self.kv_heads) * self.width, hidden, layers
        yield "output", tokens, hidden, heads * self.width, layers
        sparse = max(0, layers - self.first_k_dense_replace) if self.experts > 1 else 0
        blocks = [(tokens, self.intermediate_size, layers - sparse)]
        if sparse:
            yield "router", tokens, self.experts, hidden, sparse
            inner, routed = (
                self.moe_intermediate_size or self.intermediate_size,
                tokens * max(1, self.num_experts_per_tok),
            )
            busy = min(self.experts, routed)  # tokens are taken to spread evenly
            blocks.append((ceil_div(routed, busy), inner, sparse * busy))
            blocks.append((tokens, self.shared_expert_intermediate_size or self.n_shared_experts * inner, sparse))
        for rows, inner, count in blocks:
            if inner and count:
                yield "gate and up", rows, 2 * inner, hidden, count
                yield "down", rows, hidden, inner, count
        if self.vocab_size:
            yield "head", tokens, self.vocab_size, hidden, 1


def read(text: str, dtype: str | None, tokens: Sequence[int], context: int | None) -> tuple[list[Entry], list[str]]:
    given = _settings(text)
    try:
        decoder = _Decoder.model_validate(given)
    except ValidationError as error:
        raise InvalidInput(f"it is not a decoder's config.json: {explain(error.errors())}") from None
    notes = [note for name, note in _UNMODELLED.items() if name in given]
    notes += [] if dtype or decoder.dtype else ["it names no dtype, so f32 is taken"]
    notes += [] if tokens else [f"taking {', '.join(map(str, DEFAULT_TOKENS))} tokens; --tokens names others"]
    dtype, entries = dtype or decoder.dtype or "f32", []
    for length in dict.fromkeys(tokens or DEFAULT_TOKENS):
        for name, m, n, k, count in decoder.linears(length):
            linear = {"op": "gemm", "m": m, "n": n, "k": k, "layout": "nt", "dtype": dtype}
            entries.append(_entry(f"{name} at {length} tokens", linear, count))
        attention = {
            **{"op": "attention", "q_heads": decoder.num_attention_heads, "kv_heads": decoder.kv_heads},
            **{"q_len": length, "kv_len": max(length, context or DEFAULT_CONTEXT), "head_dim": decoder.width},
            **{"causal": 1, "softcap": decoder.attn_logit_softcapping or 0, "dtype": dtype},
        }
        entries.append(_entry(f"attention at {length} tokens", attention, decoder.num_hidden_layers))
    return entries, notes


def _settings(text: str) -> dict[str, Any]:
    """Those of the language model, which a multimodal one nests. Null means the default."""
    try:
        outer = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"it is not JSON: {error}") from None
    levels = [outer, *([outer["text_config"]] if isinstance(outer.get("text_config"), dict) else [])]
    return {name: value for level in levels for name, value in level.items() if value is not None}


def _entry(place: str, fields: dict[str, Any], count: int) -> Entry:
    try:
        return Entry(place, parse_problem(fields), count)
    except InvalidInput as error:
        return Entry(place, fault=str(error))
