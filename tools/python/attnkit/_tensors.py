"""What the native module asks about torch tensors. Imported when it first meets one."""

from __future__ import annotations

import ctypes
import os
from typing import Any, NoReturn

import torch
from torch import Tensor as Tensor
from torch.autograd import forward_ad

from . import _native
from ._arrays import unsupported_type

if torch.__version__ < "2.10":
    raise ImportError(f"attnkit needs PyTorch 2.10 or later for tensors, not {torch.__version__}")

ELEMENT_TYPES = {getattr(torch, element.name) for element in _native.DType}
PARALLEL_FOR = ctypes.c_void_p.from_buffer(ctypes.CDLL(torch._C.__file__).torch_parallel_for).value
NO_GRADIENTS = (
    "attnkit computes no gradients. Train with PyTorch's own attention, or call attnkit under "
    "torch.no_grad() or on detached tensors"
)

_contexts: dict[int, _native.Context] = {}


def default_context() -> _native.Context:
    """A context on PyTorch's threads, as many as it has at this moment."""
    threads = torch.get_num_threads()
    if threads not in _contexts:
        asked = 0 if os.environ.get("ATTNKIT_THREADS") else threads
        _contexts[threads] = _native.context_on_torch_threads(PARALLEL_FOR, asked)
    return _contexts[threads]


def readable(tensor: Tensor, name: str) -> Tensor:
    """A copy of a tensor that is unaligned or lazily negated."""
    if tensor.dtype not in ELEMENT_TYPES:
        raise unsupported_type(name, tensor.dtype, ".float()")
    if not tensor.is_cpu:
        raise TypeError(f"{name} is on {tensor.device}; attnkit needs it on the CPU")
    try:
        strided = tensor.layout == torch.strided and not tensor.is_nested
        dense = strided and tensor.data_ptr() > tensor.storage_offset() * tensor.element_size()
    except RuntimeError:
        dense = False
    if not dense:
        raise TypeError(f"{name} must be a dense tensor that holds its own memory")
    return tensor.detach().clone()


def empty_lse(out: Tensor, shape: tuple[int, ...]) -> Tensor:
    return out.new_empty(shape, dtype=torch.float32)


def mark_written(out: Tensor) -> None:
    """Lets autograd notice if it had saved the old contents."""
    torch.autograd.graph.increment_version(out)


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def check_recording() -> bool:
    """Refuses a tracer, which would record an empty output. Returns in_forward_mode()."""
    if torch._C._is_tracing() or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY):
        raise RuntimeError("this call cannot be traced; use attnkit.torch, whose operators can")
    return in_forward_mode()


def refuse_tangent(tensor: Tensor) -> None:
    if forward_ad.unpack_dual(tensor).tangent is not None:  # type: ignore[no-untyped-call]
        raise NotImplementedError(NO_GRADIENTS)


def refuse_gradients() -> None:
    """For a write into existing memory, which cannot carry forbid_backward's mark."""
    if torch.is_grad_enabled():
        raise ValueError(
            f"a tensor requires a gradient, and this call writes in place. {NO_GRADIENTS}"
        )


class _NoBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, out: Tensor, *inputs: Tensor) -> Tensor:
        ctx.mark_dirty(out)
        return out

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> NoReturn:
        raise NotImplementedError(NO_GRADIENTS)


def forbid_backward(out: Tensor, inputs: list[Tensor]) -> None:
    """Joins `out` to the graph of `inputs`, by a step whose backward pass raises."""
    if torch.is_grad_enabled():
        _NoBackward.apply(out, *inputs)
