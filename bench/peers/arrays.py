"""NumPy arrays as every library gets them. NumPy has no bf16, so uint16 holds its bits."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
CACHE_LINE = 64


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + CACHE_LINE, np.uint8)
    memory.fill(0)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def aligned_copy(array: Array) -> Array:
    result = aligned_zeros(array.shape, array.dtype)
    result[...] = array
    return result


def to_bf16(array: Array) -> Array:
    """Rounds finite f32 values to the nearest bf16."""
    return ((array.view(np.uint32) + 0x8000) >> 16).astype(np.uint16)


def to_f64(array: Array) -> Array:
    if array.dtype == np.uint16:
        array = (array.astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.float64)
