"""The CPU, and where threads run on it."""

from __future__ import annotations

import contextlib
import ctypes
import os
from pathlib import Path


def cpu_flags() -> set[str]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next(set(line.split()) for line in lines if line.startswith(("flags", "Features")))


def bf16_hardware() -> str:
    """The best of "amx", "dot" and "none" that this CPU has."""
    flags = cpu_flags()
    if "amx_bf16" in flags:
        return "amx"
    return "dot" if flags & {"avx512_bf16", "bf16"} else "none"


def spread_threads() -> None:
    """Keeps this process's other threads off the main thread's CPU. Linux can wake them all
    on one CPU and leave them there, which would halve a library's speed for a whole turn."""
    elsewhere = os.sched_getaffinity(0) - {ctypes.CDLL(None).sched_getcpu()}
    for thread in map(int, os.listdir("/proc/self/task")):
        if elsewhere and thread != os.getpid():
            with contextlib.suppress(ProcessLookupError):  # it has just ended
                os.sched_setaffinity(thread, elsewhere)
