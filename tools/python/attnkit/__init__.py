"""Fused attention, GEMM and softmax for CPUs, on NumPy arrays and torch tensors."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from ._kv_cache import KVCache
from ._native import (
    CacheFullError,
    Context,
    Linear,
    TargetInfo,
    __version__,
    all_targets,
    attention,
    attention_paged,
    attention_varlen,
    cpu_name,
    gemm,
    merge,
    softmax,
    targets,
)
from ._self_attention import SelfAttention

__all__ = [
    "CacheFullError",
    "Context",
    "KVCache",
    "Linear",
    "SelfAttention",
    "TargetInfo",
    "__version__",
    "all_targets",
    "attention",
    "attention_paged",
    "attention_varlen",
    "cpu_name",
    "gemm",
    "merge",
    "softmax",
    "targets",
]

if TYPE_CHECKING:
    from . import hf as hf
    from . import torch as torch
else:

    def __getattr__(name):
        """Loads attnkit.torch and attnkit.hf, and with them PyTorch, only on first use."""
        if name in ("torch", "hf"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
