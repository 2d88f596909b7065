"""SigLIP's pooling head, reordered so that no token is projected to a key or a value.

The head has one learned query q. A token's score is (Kᵀq)·x, and the weighted mean of the values is V applied to the
weighted mean of the tokens, so a token costs one product for each head instead of two square matrices.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear


def quick_poolings(model: nn.Module) -> dict[nn.Module, Callable[..., Tensor]]:
    """An equal and cheaper `forward` for each such head of the model."""
    forwards = {}
    modules: Any = model.modules()
    for head in modules:
        kind = type(head).__name__
        if kind == "SiglipMultiheadAttentionPoolingHead":
            forwards[head] = partial(_transformers_head, head)
        elif kind == "AttentionPoolLatent" and _is_plain(head):
            forwards[head] = partial(_timm_head, head)
    return forwards


def _is_plain(head: Any) -> bool:
    has_parts = head.mlp is not None and head.kv.bias is not None
    return has_parts and head.latent_len == 1 and head.pos_embed is None and isinstance(head.k_norm, nn.Identity)


def _timm_head(head: Any, tokens: Tensor, attn_mask: None = None) -> Tensor:
    query = head.q(head.latent).view(head.num_heads, -1)
    to_key, to_value = head.kv.weight.chunk(2)
    pooled = head.proj(_attend(tokens, query, to_key, to_value, head.kv.bias.chunk(2)[1]))
    return pooled + head.mlp(head.norm(pooled))


def _transformers_head(head: Any, tokens: Tensor) -> Tensor:
    attention = head.attention
    to_query, to_key, to_value = attention.in_proj_weight.chunk(3)
    query_bias, _, value_bias = attention.in_proj_bias.chunk(3)
    query = linear(head.probe, to_query, query_bias).view(attention.num_heads, -1)
    pooled = attention.out_proj(_attend(tokens, query, to_key, to_value, value_bias))
    return pooled + head.mlp(head.layernorm(pooled))


def _attend(tokens: Tensor, query: Tensor, to_key: Tensor, to_value: Tensor, value_bias: Tensor) -> Tensor:
    """The keys' bias adds the same to every score, so the softmax drops it."""
    heads, head_width = query.shape
    directions = torch.einsum("hd,hdw->hw", query * head_width**-0.5, to_key.view(heads, head_width, -1))
    means = (tokens @ directions.T).softmax(1).transpose(1, 2) @ tokens
    return torch.einsum("bhw,hdw->bhd", means, to_value.view(heads, head_width, -1)).flatten(1) + value_bias
