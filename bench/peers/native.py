"""The helper library built from native.cc. It brings oneDNN and its OpenMP runtime with it, so it
is never loaded into a process that has PyTorch's."""

from __future__ import annotations

import ctypes
import functools
import os
import weakref
from collections.abc import Callable, Sequence

from .arrays import Array

LIBRARY_VARIABLE = "ATTNKIT_PEERS_LIBRARY"


class Operand(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("element_size", ctypes.c_int64),
        ("rank", ctypes.c_size_t),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
    )


class Settings(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int64) for name in ("threads", "path", "heads", "causal", "window_left")
    )


@functools.cache
def library() -> ctypes.CDLL:
    native = ctypes.CDLL(os.environ[LIBRARY_VARIABLE])
    for returns_text in (native.peers_prepare, native.peers_run, native.peers_cpu_name):
        returns_text.restype = ctypes.c_char_p
    native.peers_fma_peak.restype = native.peers_read_bandwidth.restype = ctypes.c_double
    return native


def cpu_name() -> str:
    return str(library().peers_cpu_name().decode())


def read_bandwidth(threads: int) -> float:
    """In bytes a second."""
    return float(library().peers_read_bandwidth(threads))


def measure_limits(threads: int) -> tuple[float, float]:
    """The FMA peak in FLOP/s, and the read bandwidth in bytes a second."""
    peak = max(library().peers_fma_peak(threads) for _ in range(10))
    return peak, max(read_bandwidth(threads) for _ in range(3))


def operand_of(array: Array) -> Operand:
    integers = ctypes.c_int64 * array.ndim
    strides = integers(*(stride // array.itemsize for stride in array.strides))
    return Operand(array.ctypes.data, array.itemsize, array.ndim, integers(*array.shape), strides)


def prepare(table: str, arrays: Sequence[Array], settings: Settings) -> Callable[[], None]:
    """A call of the oneDNN backend that writes arrays[0]. The caller keeps the arrays alive."""
    native, handle = library(), ctypes.c_void_p()
    operands = (Operand * len(arrays))(*map(operand_of, arrays))
    count = ctypes.c_size_t(len(arrays))
    if failure := native.peers_prepare(
        table.encode(), operands, count, ctypes.byref(settings), ctypes.byref(handle)
    ):
        raise RuntimeError(failure.decode())

    def call() -> None:
        if failure := native.peers_run(handle):
            raise RuntimeError(failure.decode())

    weakref.finalize(call, native.peers_release, handle)
    return call
