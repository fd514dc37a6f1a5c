"""A gemm or Linear case as the arguments of a row-major sgemm."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array, aligned_zeros
from ..cases import Case
from . import Form


def sgemm_form(
    case: Case,
    inputs: list[Array],
    sgemm: Callable[..., Any],
    transpose_codes: dict[str, int],
    integer: Callable[[int], Any],
) -> Form:
    linear = case.table == "linear"
    transposes = "nt" if linear else case.transposes
    m, n, k = case["rows"], case["out"], case["in"]
    out = aligned_zeros((m, n), np.float32)
    a, b, c = (ctypes.c_void_p(array.ctypes.data) for array in (*inputs[:2], out))
    arguments = (
        *(transpose_codes[transpose] for transpose in transposes),
        *map(integer, (m, n, k)),
        ctypes.c_float(1),
        *(a, integer(m if transposes[0] == "t" else k)),
        *(b, integer(k if transposes[1] == "t" else n)),
        ctypes.c_float(linear),
        *(c, integer(n)),
    )

    def call() -> Array:
        if linear:
            out[...] = inputs[2]
        sgemm(*arguments)
        return out

    return Form(call)
