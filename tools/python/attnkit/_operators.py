"""The custom operators attnkit::attention and attnkit::self_attention.

PyTorch's dispatcher costs more than a small call does, so `attention` and `self_attention` go
through it only when something there has to see them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from . import _native, _tensors
from ._packed_weights import packed_layer

PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def needs_dispatcher(*tensors: Any) -> bool:
    if torch.compiler.is_compiling():
        return True
    if _tensors.in_forward_mode():  # a custom operator would drop the tangents
        for tensor in tensors:
            if tensor is not None:
                _tensors.refuse_tangent(tensor)
    grad_mode = torch.is_grad_enabled()
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) not in PLAIN_TYPES or (grad_mode and tensor.requires_grad)
        ):
            return True
    return bool(
        tensors[0].is_meta
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
    )


def check_one_device(first: Tensor, *others: object) -> None:
    """One meta tensor selects the shape-only kernel, whose output must not pass for a result."""
    for other in others:
        if isinstance(other, Tensor) and other.device != first.device:
            raise TypeError(f"tensors on {first.device} and on {other.device} cannot be mixed")


def self_attention_output(x: Tensor, *others: object) -> Tensor:
    check_one_device(x, *others)
    return x.new_empty(x.shape)


def attention_output(q: Tensor, k: Tensor, v: Tensor, *options: object) -> Tensor:
    """Laid out like q, as PyTorch's is: heads split from [batch, seq, hidden] rejoin for free."""
    check_one_device(q, k, v, *options)
    v_dim = v.shape[-1]
    if v_dim == q.shape[-1] and q.stride(-1) == 1:
        return torch.empty_like(q)
    return q.new_empty((*q.shape[:-1], v_dim))


def run_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    sinks: Tensor | None,
    scale: float | None,
    causal: bool,
    offset: int,
    reach: int | None,
    softcap: float | None,
    precision: str,
) -> Tensor:
    return _native.attention_like_q(
        q,
        k,
        v,
        mask=mask,
        sinks=sinks,
        scale=scale,
        causal=causal,
        align=offset,
        window=(reach, reach),
        softcap=softcap,
        precision=precision,
    )


def run_self_attention(
    x: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_bias: Tensor | None,
    key_bias: Tensor | None,
    value_bias: Tensor | None,
    mask: Tensor | None,
    heads: int,
    causal: bool,
    precision: str,
) -> Tensor:
    layer = packed_layer((query, key, value), (query_bias, key_bias, value_bias), heads)
    return layer(x, mask=mask, causal=causal, precision=precision)


# torch.compile traces the backward pass before it runs the forward one, so the error has to come
# from an operator that is run, not from the formula that is traced.
@torch.library.custom_op("attnkit::no_backward", mutates_args=())
def no_backward(gradient: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    raise NotImplementedError(_tensors.NO_GRADIENTS)


no_backward.register_fake(lambda gradient, shape, dtype: gradient.new_empty(shape, dtype=dtype))


def remember_inputs(ctx: Any, inputs: tuple[object, ...], output: Tensor) -> None:
    ctx.gradient_forms = [
        (x.shape, x.dtype) if isinstance(x, Tensor) and x.requires_grad else None for x in inputs
    ]


def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return tuple(form and no_backward(gradient, *form) for form in ctx.gradient_forms)


attention_op = torch.library.custom_op("attnkit::attention", run_attention, mutates_args=())
attention_op.register_fake(attention_output)
attention_op.register_autograd(backward, setup_context=remember_inputs)

self_attention_op = torch.library.custom_op(
    "attnkit::self_attention", run_self_attention, mutates_args=()
)
self_attention_op.register_fake(self_attention_output)
self_attention_op.register_autograd(backward, setup_context=remember_inputs)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    scale: float | None,
    causal: bool,
    precision: str,
) -> Tensor:
    """With only the options that PyTorch's own has: each one passed adds to a small call's time."""
    if needs_dispatcher(q, k, v, mask):
        out: Tensor = attention_op(q, k, v, mask, None, scale, causal, 0, None, None, precision)
        return out
    return _native.attention_like_q(
        q, k, v, mask=mask, scale=scale, causal=causal, align=0, precision=precision
    )


def self_attention(
    x: Tensor,
    projections: Sequence[torch.nn.Linear],
    mask: Tensor | None,
    heads: int,
    causal: bool,
    precision: str,
) -> Tensor:
    weights = [linear.weight for linear in projections] + [linear.bias for linear in projections]
    run: Any = self_attention_op if needs_dispatcher(x, mask, *weights) else run_self_attention
    out: Tensor = run(x, *weights, mask, heads, causal, precision)
    return out


def refuse_dropout(probability: float) -> NoReturn:
    raise ValueError(
        f"dropout is {probability}, but attnkit is for inference and has none; "
        "pass 0 or call model.eval()"
    )
