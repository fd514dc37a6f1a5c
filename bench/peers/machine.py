"""What Linux says of the CPU."""

from __future__ import annotations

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
