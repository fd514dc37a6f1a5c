from __future__ import annotations

import ctypes

from .. import native
from ..arrays import Array, aligned_zeros
from ..cases import Case
from . import Form, Forms
from .blas import sgemm_form

BY_SHAPE, GRAPH, PRIMITIVES = range(3)


def version() -> str:
    numbers = native.library().dnnl_version
    numbers.restype = ctypes.POINTER(ctypes.c_int)
    return ".".join(map(str, numbers()[:3]))


def forms(case: Case, inputs: list[Array], threads: int) -> Forms:
    def backend(path: int) -> Form:
        out = aligned_zeros(case.output_shape(), inputs[0].dtype)
        size = case.sizes.get
        settings = native.Settings(
            threads, path, size("heads", 1), size("causal", 0), size("window_left", -1)
        )
        return Form(native.prepare(case.table, [out, *inputs], settings), lambda _: out)

    if case.table in ("attention", "self_attention"):
        return {"Graph SDPA": lambda: backend(GRAPH), "primitives": lambda: backend(PRIMITIVES)}
    if case.table == "softmax":
        return {"softmax": lambda: backend(BY_SHAPE)}
    found: Forms = {"matmul": lambda: backend(BY_SHAPE)}
    if case.dtype == "f32":
        native.library().omp_set_num_threads(threads)
        sgemm, codes = native.library().dnnl_sgemm, {"n": ord("N"), "t": ord("T")}
        found["sgemm"] = lambda: sgemm_form(case, inputs, sgemm, codes, ctypes.c_int64)
    return found
