from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import linear, pad, scaled_dot_product_attention

from ..arrays import Array, aligned_zeros
from ..cases import Case
from . import FOLDED, PLAIN_MODULE, Form, Forms
from .tensors import array_of, tensor_of


def version() -> str:
    return str(torch.__version__)


def form(call: Callable[[], Tensor]) -> Form:
    return Form(call, array_of)


def unfused(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return torch.softmax(q @ k.mT / math.sqrt(q.shape[-1]), -1) @ v


def layer_forms(case: Case, x: Tensor, *parameters: Tensor) -> Forms:
    weights, biases = parameters[::2], parameters[1::2]
    joint_weight, joint_bias = torch.cat(weights), torch.cat(biases)

    def by_head(projection: Tensor) -> Tensor:
        return projection.view(*x.shape[:2], case["heads"], -1).transpose(1, 2)

    def plain() -> Tensor:
        q, k, v = (by_head(linear(x, weight, bias)) for weight, bias in zip(weights, biases))
        return unfused(q, k, v).transpose(1, 2).flatten(2)

    def fused() -> Tensor:
        q, k, v = map(by_head, linear(x, joint_weight, joint_bias).chunk(3, -1))
        return scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)

    return {PLAIN_MODULE: lambda: form(plain), "SDPA": lambda: form(fused)}


def attention_forms(case: Case, q: Tensor, k: Tensor, v: Tensor) -> Forms:
    mask = tensor_of(case.additive_mask()).to(q.dtype) if case.needs_mask() else None
    causal, grouped = bool(case["causal"]) and mask is None, case["q_heads"] != case["kv_heads"]

    def sdpa(q: Tensor, v: Tensor) -> Form:
        return Form(
            lambda: scaled_dot_product_attention(
                q, k, v, mask, is_causal=causal, enable_gqa=grouped
            ),
            lambda out: array_of(out[..., : case["v_dim"]]),
        )

    found: Forms = {"SDPA": lambda: sdpa(q, v)}
    if case["v_dim"] < case["dim"]:  # its fused kernel needs one head size
        found["SDPA, V padded"] = lambda: sdpa(q, pad(v, (0, case["dim"] - case["v_dim"])))
    if case.group == "dense" and case["q_heads"] == 1 and case.dtype == "f32":
        found["matmul"] = lambda: form(lambda: unfused(q, k, v))
    if case.group == "decode" and grouped:  # a group's heads as the queries of one head
        found[FOLDED] = lambda: sdpa(q.view(*k.shape[:2], -1, case["dim"]), v)
    return found


def linear_forms(case: Case, x: Tensor, weight: Tensor, bias: Tensor) -> Forms:
    rows = case["rows"]

    def packed_for_mkl() -> Form:
        packed = torch.ops.mkl._mkl_reorder_linear_weight(weight, rows)
        return form(lambda: torch.ops.mkl._mkl_linear(x, packed, weight, bias, rows))

    def packed_for_onednn() -> Form:
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, rows)
        return form(lambda: torch.ops.mkldnn._linear_pointwise(x, packed, bias, "none", [], ""))

    found: Forms = {
        "linear": lambda: form(lambda: linear(x, weight, bias)),
        "packed for oneDNN": packed_for_onednn,
    }
    if case.dtype == "f32" and torch.backends.mkl.is_available():  # type: ignore[no-untyped-call]
        found["packed for MKL"] = packed_for_mkl
    return found


def forms(case: Case, inputs: list[Array], threads: int) -> Forms:
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    tensors = [tensor_of(array) for array in inputs]
    if case.table == "self_attention":
        return layer_forms(case, *tensors)
    if case.table == "attention":
        return attention_forms(case, *tensors)
    if case.table == "linear":
        return linear_forms(case, *tensors)
    out = tensor_of(aligned_zeros(case.output_shape(), inputs[0].dtype))
    if case.table == "gemm":
        return {"mm": lambda: form(lambda: torch.mm(tensors[0], tensors[1], out=out))}
    return {"softmax": lambda: form(lambda: torch.softmax(tensors[0], -1, out=out))}
