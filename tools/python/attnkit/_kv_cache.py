from __future__ import annotations

from collections.abc import Callable

import numpy as np

from . import _arrays, _native

SHORT_NAMES = {"f32": "float32", "bf16": "bfloat16", "f16": "float16"}


class KVCache(_native.KVCache):
    """One layer's keys and values for many sequences, in a fixed number of pages.

    `dtype` is a name, a NumPy dtype or a torch dtype. With a torch dtype and no context, the cache
    runs on PyTorch's threads.
    """

    def __init__(
        self,
        pages: int,
        kv_heads: int,
        dim: int,
        *,
        page_size: int = 64,
        v_dim: int | None = None,
        dtype: object = "float32",
        context: _native.Context | None = None,
    ) -> None:
        name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype)
        default_context: Callable[[], _native.Context] = _arrays.default_context
        if name.startswith("torch."):
            from . import _tensors

            name, default_context = name.removeprefix("torch."), _tensors.default_context
        name = SHORT_NAMES.get(name, name)
        if name not in SHORT_NAMES.values():
            raise TypeError(f"dtype is {name}; it must be float32, bfloat16 or float16")
        element = _native.DType[name]
        super().__init__(
            pages, kv_heads, dim, page_size, v_dim, element, context or default_context()
        )
