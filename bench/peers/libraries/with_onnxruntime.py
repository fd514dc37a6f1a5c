from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]
from onnx import helper, numpy_helper

from ..arrays import Array, aligned_copy, aligned_zeros
from ..cases import Case
from . import Form, Forms

MICROSOFT = "com.microsoft"


def version() -> str:
    return str(onnxruntime.__version__)


@functools.cache
def share_one_pool(threads: int) -> None:
    """With a pool each, one session's threads would spin while the next is timed."""
    onnxruntime.capi._pybind_state.set_global_thread_pool_sizes(threads, 1)


def node(kind: str, inputs: str, outputs: str = "out", **attributes: Any) -> onnx.NodeProto:
    """Names are separated by commas, and an empty one is an input that is not given."""
    return helper.make_node(kind, inputs.split(","), outputs.split(","), **attributes)


def model(
    nodes: Sequence[onnx.NodeProto],
    inputs: dict[str, Array],
    outputs: dict[str, Array],
    constants: dict[str, Array] | None = None,
) -> Form:
    """A session bound to these arrays, so that nothing is copied. Constants get packed."""

    def declare(arrays: dict[str, Array]) -> list[onnx.ValueInfoProto]:
        return [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in arrays.items()
        ]

    initializers = [numpy_helper.from_array(a, name) for name, a in (constants or {}).items()]
    graph = helper.make_graph(nodes, "case", declare(inputs), declare(outputs), initializers)
    opsets = [helper.make_opsetid("", 25), helper.make_opsetid(MICROSOFT, 1)]
    proto = helper.make_model(graph, opset_imports=opsets, ir_version=11)
    options = onnxruntime.SessionOptions()
    options.use_per_session_threads = False
    session = onnxruntime.InferenceSession(
        proto.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    binding = session.io_binding()
    for bind, arrays in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
        for name, array in arrays.items():
            bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    bound = {**inputs, **outputs}  # the closure keeps them alive
    return Form(functools.partial(session.run_with_iobinding, binding), lambda _: bound["out"])


def output_of(case: Case) -> dict[str, Array]:
    return {"out": aligned_zeros(case.output_shape(), np.float32)}


def unfused(dim: int) -> list[onnx.NodeProto]:
    return [
        node("FusedMatMul", "q,k", "scores", domain=MICROSOFT, transB=1, alpha=1 / math.sqrt(dim)),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights,v"),
    ]


def layer_forms(case: Case, x: Array, *parameters: Array) -> Forms:
    weights, biases = [weight.T for weight in parameters[::2]], parameters[1::2]

    def one_operator() -> Form:
        attention = node("Attention", "x,w,b", domain=MICROSOFT, num_heads=case["heads"])
        constants = {"w": np.hstack(weights), "b": np.hstack(biases)}
        return model([attention], {"x": x}, output_of(case), constants)

    def after_projections(*attention: onnx.NodeProto) -> Form:
        nodes: list[onnx.NodeProto] = []
        constants: dict[str, Array] = {}
        for name, weight, bias in zip("qkv", weights, biases):
            constants |= {f"w{name}": weight, f"b{name}": bias}
            nodes += [node("MatMul", f"x,w{name}", f"x{name}")]
            nodes += [node("Add", f"x{name},b{name}", name)]
        return model([*nodes, *attention], {"x": x}, output_of(case), constants)

    multi_head = node("MultiHeadAttention", "q,k,v", domain=MICROSOFT, num_heads=case["heads"])
    found: Forms = {
        "Attention": one_operator,
        "MultiHeadAttention": lambda: after_projections(multi_head),
    }
    if case["heads"] == 1:
        found["MatMul"] = lambda: after_projections(*unfused(case["hidden"]))
    return found


def attention_forms(case: Case, q: Array, k: Array, v: Array) -> Forms:
    batch, heads, q_len, kv_len = (case[size] for size in ("batch", "q_heads", "q_len", "kv_len"))
    mask = {"mask": case.additive_mask()[None, None]} if case.needs_mask() else {}
    causal = int(case["causal"] and not mask)

    def tokens_first(array: Array) -> Array:
        return aligned_copy(array.swapaxes(1, 2)).reshape(batch, array.shape[2], -1)

    def on_tokens(operator: onnx.NodeProto, inputs: dict[str, Array], **outputs: Array) -> Form:
        """These operators take q and give out as [batch, tokens, heads * dim]."""
        out = aligned_zeros((batch, q_len, heads * case["v_dim"]), np.float32)
        form = model([operator], {"q": tokens_first(q), **inputs}, {"out": out, **outputs})
        return Form(
            form.call, lambda _: form.result(_).reshape(batch, q_len, heads, -1).swapaxes(1, 2)
        )

    def standard() -> Form:
        inputs = {"q": q, "k": k, "v": v, **mask}
        operator = node("Attention", ",".join(inputs), is_causal=causal)
        return model([operator], inputs, output_of(case))

    def multi_head() -> Form:
        names = "q,k,v,,,mask" if mask else "q,k,v"
        operator = node(
            "MultiHeadAttention", names, domain=MICROSOFT, num_heads=heads, unidirectional=causal
        )
        if k.shape != v.shape:  # it takes these only as tokens
            return on_tokens(operator, {"k": tokens_first(k), "v": tokens_first(v), **mask})
        return on_tokens(operator, {"k": k, "v": v, **mask})

    def group_query() -> Form:
        """The cache is updated in place: the newest tokens are written over themselves."""
        operator = node(
            "GroupQueryAttention",
            "q,k,v,past_k,past_v,last,total",
            "out,present_k,present_v",
            domain=MICROSOFT,
            num_heads=heads,
            kv_num_heads=case["kv_heads"],
            causal=int(case["causal"] or q_len == 1),
            local_window_size=case.sizes.get("window_left", -2) + 1,  # counts the query's own key
        )
        inputs = {
            "k": tokens_first(k[:, :, -q_len:]),
            "v": tokens_first(v[:, :, -q_len:]),
            "past_k": k,
            "past_v": v,
            "last": np.full(batch, kv_len - 1, np.int32),
            "total": np.array([kv_len], np.int32),
        }
        return on_tokens(operator, inputs, present_k=k, present_v=v)

    found: Forms = {"Attention": standard}
    if heads == case["kv_heads"]:
        found["MultiHeadAttention"] = multi_head
    if case["dim"] == case["v_dim"]:
        found["GroupQueryAttention"] = group_query
    if case.group == "dense" and heads == 1:
        found["MatMul"] = lambda: model(
            unfused(case["dim"]), {"q": q, "k": k, "v": v}, output_of(case)
        )
    return found


def linear_forms(case: Case, x: Array, weight: Array, bias: Array) -> Forms:
    def gemm() -> Form:
        constants = {"w": weight, "b": bias}
        return model([node("Gemm", "x,w,b", transB=1)], {"x": x}, output_of(case), constants)

    def matmul() -> Form:
        nodes = [node("MatMul", "x,w", "product"), node("Add", "product,b")]
        out = {"out": output_of(case)["out"][None]}
        return model(nodes, {"x": x[None]}, out, {"w": weight.T, "b": bias})

    return {"Gemm": gemm, "MatMul": matmul}


def forms(case: Case, inputs: list[Array], threads: int) -> Forms:
    if case.dtype == "bf16":  # it has no CPU kernels for these operators in bf16
        return {}
    share_one_pool(threads)
    if case.table == "self_attention":
        return layer_forms(case, *inputs)
    if case.table == "attention":
        return attention_forms(case, *inputs)
    if case.table == "linear":
        return linear_forms(case, *inputs)
    if case.table == "gemm":
        flags = [int(transpose == "t") for transpose in case.transposes]
        stored = {name: a.T if flag else a for name, a, flag in zip("ab", inputs, flags)}
        gemm = node("Gemm", "a,b", transA=flags[0], transB=flags[1])
        return {"Gemm": lambda: model([gemm], stored, output_of(case))}
    return {"Softmax": lambda: model([node("Softmax", "x")], {"x": inputs[0]}, output_of(case))}
