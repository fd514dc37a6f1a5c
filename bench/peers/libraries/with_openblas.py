from __future__ import annotations

import ctypes
import functools
import os
import sys
from pathlib import Path

from ..arrays import Array
from ..cases import Case
from ..machine import cpu_flags
from . import Forms
from .blas import sgemm_form

ROW_MAJOR, TRANSPOSE_CODES = 101, {"n": 111, "t": 112}


@functools.cache
def library() -> ctypes.CDLL:
    # OpenBLAS goes by the CPU's model, and gives one that it does not know its oldest kernels.
    # A setting that was inherited may hold it back too.
    flags = cpu_flags()
    if "avx512f" in flags:
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"
    elif "avx2" in flags:
        os.environ["OPENBLAS_CORETYPE"] = "Zen" if "sse4a" in flags else "Haswell"
    openblas = ctypes.CDLL(str(Path(sys.prefix, "lib/libopenblas.so.0")))
    for returns_text in (openblas.openblas_get_config, openblas.openblas_get_corename):
        returns_text.restype = ctypes.c_char_p
    return openblas


def version() -> str:
    number = library().openblas_get_config().decode().split()[1]
    return f"{number} ({library().openblas_get_corename().decode()})"


def forms(case: Case, inputs: list[Array], threads: int) -> Forms:
    if case.table not in ("linear", "gemm") or case.dtype != "f32":
        return {}
    library().openblas_set_num_threads(threads)
    sgemm = functools.partial(library().cblas_sgemm, ROW_MAJOR)
    return {"sgemm": lambda: sgemm_form(case, inputs, sgemm, TRANSPOSE_CODES, ctypes.c_int)}
