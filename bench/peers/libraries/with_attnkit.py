from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal

import attnkit
import numpy as np

from ..arrays import Array, aligned_zeros, to_bf16
from ..cases import Case
from . import BF16_WEIGHTS, COMPUTE_BOUND, EXACT, FAST, FEW_ROWS, ONE_THREAD, Form, Forms
from .tensors import array_of, tensor_of

context_with = functools.cache(attnkit.Context)


def version() -> str:
    return f"{attnkit.__version__} ({context_with(threads=1).target})"


def make(
    case: Case, inputs: list[Array], threads: int, precision: Literal["exact", "fast"] = "exact"
) -> Form:
    context = context_with(threads=threads)
    arrays = [aligned_zeros(case.output_shape(), inputs[0].dtype), *inputs]
    operands: list[Any] = [tensor_of(a) if a.dtype == np.uint16 else a for a in arrays]
    out, x, *rest = operands
    call: Callable[..., Any]
    if case.table == "self_attention":
        names = [f"{p}.{part}" for p in ("query", "key", "value") for part in ("weight", "bias")]
        layer = attnkit.SelfAttention.from_state_dict(
            dict(zip(names, rest)), heads=case["heads"], context=context
        )
        call = functools.partial(layer, x, precision=precision, out=out)
    elif case.table == "attention":
        call = functools.partial(
            attnkit.attention,
            x,
            *rest,
            causal=bool(case["causal"]),
            align="bottom_right",
            window=(case.sizes.get("window_left"), None),
            precision=precision,
            out=out,
            context=context,
        )
    elif case.table == "linear":
        call = functools.partial(attnkit.Linear(rest[0], rest[1], context=context), x, out=out)
    elif case.table == "gemm":
        call = functools.partial(attnkit.gemm, x, rest[0], out=out, context=context)
    else:
        call = functools.partial(attnkit.softmax, x, out=out, context=context)
    return Form(call, array_of) if case.dtype == "bf16" else Form(call)


def forms(case: Case, inputs: list[Array], threads: int) -> Forms:
    found: Forms = {EXACT: lambda: make(case, inputs, threads)}
    if case.group in ("dense", "causal", "self_attention"):
        found[FAST] = lambda: make(case, inputs, threads, "fast")
    if case.dtype == "bf16":
        return found
    if case.table == "linear" and case["rows"] <= FEW_ROWS:
        x, weight, bias = inputs
        found[BF16_WEIGHTS] = lambda: make(case, [x, to_bf16(weight), bias], threads)
    if case.shape in COMPUTE_BOUND and case.table != "gemm" and threads > 1:
        found[ONE_THREAD] = lambda: make(case, inputs, 1)
    return found
