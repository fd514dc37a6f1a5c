"""attnkit as an attention implementation for transformers."""

from __future__ import annotations

import functools
import inspect
import sys
import warnings
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.masking_utils import bidirectional_mask_function, sdpa_mask

from . import _operators

__all__ = ["register"]

_UNSUPPORTED_OPTIONS = {
    "indices": "sparse attention",
    "block_indices": "sparse attention",
    "sinks": "a sink for each token",
}


def register(name: str = "attnkit", *, precision: str = "exact") -> None:
    """Makes `attn_implementation=name` run a model's attention on attnkit."""
    if precision not in ("exact", "fast"):
        raise ValueError(f"precision must be 'exact' or 'fast', not {precision!r}")
    AttentionInterface.register(name, functools.partial(_attention, precision=precision))
    AttentionMaskInterface.register(name, _mask)


def _model_source(config_type: type) -> ModuleType | None:
    return sys.modules.get(config_type.__module__.replace(".configuration_", ".modeling_"))


def _refuse_model_with_own_attention(config_type: type) -> None:
    """Such a model would never call attnkit."""
    source = _model_source(config_type)
    built_in = source is not None and source.__name__.startswith("transformers.models.")
    if built_in and not hasattr(source, "ALL_ATTENTION_FUNCTIONS"):
        raise ValueError(
            f"a model with a {config_type.__name__} does not use the AttentionInterface, "
            'so attnkit cannot run it; load it with attn_implementation="eager"'
        )


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _suits_fused_attention(config_type: type) -> bool:
    """Whether a config's models say which layers are causal, and take boolean masks."""
    source = _model_source(config_type)
    models = [
        model
        for _, model in inspect.getmembers(source, inspect.isclass)
        if issubclass(model, PreTrainedModel) and inspect.getmodule(model) is source
    ]
    return all(
        model._supports_sdpa or (model._supports_flash_attn and model._supports_attention_backend)
        for model in [model for model in models if model.config_class is config_type] or models
    )


def _is_causal(module: torch.nn.Module) -> bool:
    if hasattr(module, "is_causal"):
        return bool(module.is_causal)
    return bool(_suits_fused_attention(type(getattr(module, "config", None))))  # as sdpa assumes


def _mask(*, q_length: int, config: object = None, **options: Any) -> Tensor | None:
    """sdpa's boolean mask, or None if causality says it all; for other models, an additive one."""
    if not torch.compiler.is_compiling():
        _refuse_model_with_own_attention(type(config))
    additive = not _suits_fused_attention(type(config))
    if additive:
        options |= {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    # Padding alone is the same for every query, so one row is made and read.
    only_padding = options.get("mask_function") is bidirectional_mask_function
    mask = sdpa_mask(q_length=1 if only_padding else q_length, **options)
    if mask is None:
        return None
    if additive:
        mask = torch.where(mask, mask.new_zeros((), dtype=options.get("dtype")), -torch.inf)
    return mask.expand(-1, -1, q_length, -1)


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
    for option, meaning in _UNSUPPORTED_OPTIONS.items():
        if others.get(option) is not None:
            raise ValueError(f'attnkit does not support {meaning} (`{option}`); use "eager"')
    if others.get("output_attentions"):
        warnings.warn('attnkit keeps no attention weights; use "eager" to get them', stacklevel=2)

    # A mask holds causality and the window. Without one, a single query is the newest token, and
    # several start at the first key.
    causal, offset, reach = False, 0, None
    if attention_mask is None:
        if query.shape[2] == 1:
            offset = key.shape[2] - 1
        else:
            causal = _is_causal(module) if is_causal is None else is_causal
        if sliding_window:
            reach = sliding_window - 1
    if position_bias is not None:
        attention_mask = _with_bias(attention_mask, position_bias)
    tensors = query, key, value, attention_mask, s_aux
    dispatched = _operators.needs_dispatcher(*tensors)
    run = _operators.attention_op if dispatched else _operators.run_attention
    out = run(*tensors, scaling, bool(causal), offset, reach, softcap or None, precision)
    return out.transpose(1, 2).contiguous(), None
