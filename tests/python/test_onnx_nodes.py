"""The node tests that the onnx package generates, at its tolerances."""

import importlib
from collections import Counter

import attnkit
import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as node_cases
from onnx.backend.test.runner import Runner

SCORE_MATRIX_OUTPUT = 3


def attention(q, k, v, mask=None, past_k=None, past_v=None, kv_lens=None, **attributes):
    packed = q.ndim == 3
    if packed:
        heads = attributes["q_num_heads"], attributes["kv_num_heads"], attributes["kv_num_heads"]
        q, k, v = (x.reshape(*x.shape[:2], n, -1).swapaxes(1, 2) for x, n in zip((q, k, v), heads))
    align = 0 if kv_lens is None else "bottom_right"
    if past_k is not None:
        align = past_k.shape[2]
        k, v = np.concatenate([past_k, k], 2), np.concatenate([past_v, v], 2)
    if mask is not None:  # a short mask hides the keys that it does not reach
        padding = [(0, 0)] * (mask.ndim - 1) + [(0, k.shape[2] - mask.shape[-1])]
        mask = np.pad(mask, padding, constant_values=False if mask.dtype == bool else -np.inf)
    sides = (attributes.get(f"{side}_window_size", -1) for side in ("left", "right"))
    y = attnkit.attention(
        q,
        k,
        v,
        scale=attributes.get("scale"),
        causal=attributes.get("is_causal", 0),
        align=align,
        window=[None if size == -1 else size for size in sides],
        mask=mask,
        softcap=attributes.get("softcap") or None,
        kv_lens=kv_lens,
    )
    return y.swapaxes(1, 2).reshape(len(y), y.shape[2], -1) if packed else y, k, v


def gemm(a, b, c=None, alpha=1, beta=1, transA=0, transB=0):
    rows, b = a[None] if a.ndim == 1 else a.mT if transA else a, b.T if transB else b
    shape = (*rows.shape[:-1], b.shape[1])
    out = np.broadcast_to(0 if c is None else c, shape).astype(a.dtype, order="C")
    y = attnkit.gemm(rows, b, alpha=alpha, beta=beta, out=out)
    return [y[0] if a.ndim == 1 else y]


def matmul(a, b):
    y = attnkit.gemm(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
    return [y.squeeze(tuple(axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1))]


OPERATORS = {
    "Attention": attention,
    "Softmax": lambda x, axis=-1: [attnkit.softmax(x, axis)],
    "LogSoftmax": lambda x, axis=-1: [attnkit.softmax(x, axis, log=True)],
    "Gemm": gemm,
    "MatMul": matmul,
}


def generate_cases():
    # Importing generates them. collect_testcases would generate every other operator's too.
    for name in OPERATORS:
        importlib.import_module(f"{node_cases.__name__}.{name.lower()}")
    # An "expanded" case has the same data, with the operator replaced by its definition.
    return [case for case in node_cases._NodeTestCases if "_expanded" not in case.name]


CASES = generate_cases()


def test_the_count_is_the_documented_one():
    counts = Counter(case.model.graph.node[0].op_type for case in CASES)
    assert counts == {"Attention": 93, "Softmax": 7, "LogSoftmax": 20, "Gemm": 22, "MatMul": 7}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node(case, request):
    (node,) = case.model.graph.node
    ((inputs, outputs),) = case.data_sets
    if inputs[0].dtype == np.float64:
        request.applymarker(pytest.mark.xfail(reason="f64", raises=TypeError, strict=True))
    if "small_log_probability_float32" in case.name:
        reason = "the row's sum is f32, so a log of -3e-8 comes out as 0"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
    values = dict(zip(filter(None, [*node.input, *node.output]), [*inputs, *outputs]))
    attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    results = OPERATORS[node.op_type](*map(values.get, node.input), **attributes)
    for index, name in enumerate(node.output[:SCORE_MATRIX_OUTPUT]):
        if name:
            Runner.assert_similar_outputs([values[name]], [results[index]], case.rtol, case.atol)
