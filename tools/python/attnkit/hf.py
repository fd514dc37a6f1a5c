"""attnkit as an attention implementation for transformers."""

from __future__ import annotations

import functools
import sys
import warnings
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import bidirectional_mask_function, sdpa_mask

from . import _operators

__all__ = ["register"]

# Sparse models choose keys by these, in place of a mask.
_SPARSE_OPTIONS = ("indices", "block_indices")


def register(name: str = "attnkit", *, precision: str = "exact") -> None:
    """Makes `attn_implementation=name` run a model's attention on attnkit."""
    if precision not in ("exact", "fast"):
        raise ValueError(f"precision must be 'exact' or 'fast', not {precision!r}")
    AttentionInterface.register(name, functools.partial(_attention, precision=precision))
    AttentionMaskInterface.register(name, _mask)


def _refuse_model_with_own_attention(config: object) -> None:
    """Such a model would run its own code on our masks, and take None for "not causal"."""
    model = sys.modules.get(type(config).__module__.replace(".configuration_", ".modeling_"))
    built_in = model is not None and model.__name__.startswith("transformers.models.")
    if built_in and not hasattr(model, "ALL_ATTENTION_FUNCTIONS"):
        raise ValueError(
            f"a model with a {type(config).__name__} does not use the AttentionInterface, "
            'so attnkit cannot run it; load it with attn_implementation="eager"'
        )


def _mask(*, q_length: int, **options: Any) -> Tensor | None:
    """sdpa's boolean mask, or None if causality says it all."""
    if not torch.compiler.is_compiling():
        _refuse_model_with_own_attention(options.get("config"))
    # Padding alone is the same for every query, so one row is made and read.
    only_padding = options.get("mask_function") is bidirectional_mask_function
    mask = sdpa_mask(q_length=1 if only_padding else q_length, **options)
    return None if mask is None else mask.expand(-1, -1, q_length, -1)


def _with_bias(mask: Tensor | None, bias: Tensor) -> Tensor:
    if mask is None:
        return bias
    return torch.where(mask, bias, -torch.inf) if mask.dtype == torch.bool else bias + mask


def _attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    *,
    precision: str,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    if dropout:
        _operators.refuse_dropout(dropout)
    for option in _SPARSE_OPTIONS:
        if others.get(option) is not None:
            raise ValueError(f"attnkit does not support sparse attention by `{option}`")
    if others.get("output_attentions"):
        warnings.warn('attnkit keeps no attention weights; use "eager" to get them', stacklevel=2)

    # A mask holds causality and the window. Without one, a single query is the newest token, and
    # several start at the first key.
    causal, offset, reach = False, 0, None
    if attention_mask is None:
        if query.shape[2] == 1:
            offset = key.shape[2] - 1
        else:
            causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        if sliding_window:
            reach = sliding_window - 1
    if position_bias is not None:
        attention_mask = _with_bias(attention_mask, position_bias)
    tensors = query, key, value, attention_mask, s_aux
    dispatched = _operators.needs_dispatcher(*tensors)
    run = _operators.attention_op if dispatched else _operators.run_attention
    out = run(*tensors, scaling, bool(causal), offset, reach, softcap or None, precision)
    return out.transpose(1, 2).contiguous(), None
