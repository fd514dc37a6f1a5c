"""Drop-in replacements for PyTorch's attention, for inference."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from . import _operators

__all__ = ["SelfAttention", "scaled_dot_product_attention"]


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    precision: str = "exact",
) -> Tensor:
    """torch.nn.functional.scaled_dot_product_attention, without dropout or a backward pass."""
    if dropout_p:
        _operators.refuse_dropout(dropout_p)
    if not (isinstance(query, Tensor) and isinstance(key, Tensor) and isinstance(value, Tensor)):
        raise TypeError("query, key and value must be torch tensors")
    if attn_mask is not None:
        if not isinstance(attn_mask, Tensor):
            raise TypeError(f"attn_mask must be a torch tensor, not {type(attn_mask).__name__}")
        if hasattr(attn_mask, "_materialize"):  # torch.nn.attention.bias: a rule, with no values
            attn_mask = attn_mask._materialize(query.device)
    if torch.is_autocast_enabled("cpu"):
        dtype = torch.get_autocast_dtype("cpu")
        query, key, value = query.to(dtype), key.to(dtype), value.to(dtype)

    q_shape, k_shape, v_shape = query.shape, key.shape, value.shape
    if (
        len(q_shape) == len(k_shape) == len(v_shape) == 4
        and q_shape[0] == k_shape[0] == v_shape[0]
        and k_shape[1] == v_shape[1]
        and (enable_gqa or q_shape[1] == k_shape[1])
    ):
        return _operators.attention(query, key, value, attn_mask, scale, is_causal, precision)

    if min(len(q_shape), len(k_shape), len(v_shape)) < (3 if enable_gqa else 2):
        raise ValueError(
            f"query {list(q_shape)}, key {list(k_shape)} and value {list(v_shape)} each need at "
            "least 2 axes, or 3 with enable_gqa"
        )
    if enable_gqa:
        key, value = _with_common_heads(key, value)
    leading = _leading_shape(query, key, value, enable_gqa)
    batch, heads = leading[:-1], leading[-1] if leading else 1
    kv_heads = key.shape[-3] if enable_gqa else heads
    if attn_mask is not None and attn_mask.dim() > 3:
        attn_mask = _with_one_batch_axis("attn_mask", attn_mask, batch, attn_mask.shape[-3])
    out = _operators.attention(
        _with_one_batch_axis("query", query, batch, heads),
        _with_one_batch_axis("key", key, batch, kv_heads),
        _with_one_batch_axis("value", value, batch, kv_heads),
        attn_mask,
        scale,
        is_causal,
        precision,
    )
    return out.reshape(*leading, q_shape[-2], v_shape[-1])


def _with_common_heads(key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """PyTorch lets keys and values be grouped differently."""
    k_heads, v_heads = key.shape[-3], value.shape[-3]
    if k_heads == v_heads or k_heads == 0 or v_heads == 0:
        return key, value
    heads = math.lcm(k_heads, v_heads)
    return key.repeat_interleave(heads // k_heads, -3), value.repeat_interleave(
        heads // v_heads, -3
    )


def _leading_shape(query: Tensor, key: Tensor, value: Tensor, grouped: bool) -> tuple[int, ...]:
    """The output's axes before the last two."""
    shapes = [(*x.shape[:-3], 1) if grouped else x.shape[:-2] for x in (key, value)]
    try:
        return tuple(torch.broadcast_shapes(query.shape[:-2], *shapes))  # type: ignore[no-untyped-call]
    except RuntimeError:
        raise ValueError(
            f"the leading axes of query {list(query.shape)}, key {list(key.shape)} and value "
            f"{list(value.shape)} do not broadcast; grouped heads need enable_gqa=True"
        ) from None


def _with_one_batch_axis(name: str, x: Tensor, batch: tuple[int, ...], heads: int) -> Tensor:
    try:
        expanded = x.expand(*batch, heads, *x.shape[-2:])
    except RuntimeError:
        raise ValueError(
            f"{name} is {list(x.shape)}; its leading axes must broadcast to {[*batch, heads]}"
        ) from None
    return expanded.reshape(math.prod(batch), heads, *x.shape[-2:])


def _is_plain(projection: nn.Module) -> bool:
    """Whether its weight and bias are all there is to it. Pruning and LoRA, for two, add more."""
    return (
        type(projection) is nn.Linear
        and not projection._forward_pre_hooks
        and not projection._forward_hooks
        and "forward" not in projection.__dict__
        and type(projection.weight) in _operators.PLAIN_TYPES
    )


class SelfAttention(nn.Module):
    """softmax(Q @ K.T / sqrt(hidden_size / heads)) @ V, with query, key and value Linears."""

    def __init__(
        self, hidden_size: int, heads: int = 1, *, bias: bool = True, precision: str = "exact"
    ) -> None:
        super().__init__()
        if heads < 1 or hidden_size % heads:
            raise ValueError(f"heads is {heads}; it must divide hidden_size, {hidden_size}")
        self.hidden_size, self.heads, self.precision = hidden_size, heads, precision
        self.query = nn.Linear(hidden_size, hidden_size, bias)
        self.key = nn.Linear(hidden_size, hidden_size, bias)
        self.value = nn.Linear(hidden_size, hidden_size, bias)

    def forward(self, x: Tensor, mask: Tensor | None = None, causal: bool = False) -> Tensor:
        """x is [batch, seq, hidden] or [seq, hidden]; mask fits [batch, heads, seq, seq]."""
        projections = (self.query, self.key, self.value)
        if all(map(_is_plain, projections)) and not torch.is_autocast_enabled("cpu"):
            return _operators.self_attention(
                x, projections, mask, self.heads, causal, self.precision
            )
        q, k, v = (p(x).unflatten(-1, (self.heads, -1)).transpose(-3, -2) for p in projections)
        out = scaled_dot_product_attention(
            q, k, v, mask, is_causal=causal, precision=self.precision
        )
        return out.transpose(-3, -2).flatten(-2)

    def extra_repr(self) -> str:
        return f"heads={self.heads}, precision={self.precision!r}"
