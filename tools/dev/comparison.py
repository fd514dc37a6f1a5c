"""./dev peers"""

from __future__ import annotations

import os
from typing import NoReturn

from builds import build_release
from environments import ROOT
from python_package import build_python


def peers(arguments: list[str]) -> NoReturn:
    """ARGS...: time the shape tables beside PyTorch, ONNX Runtime, oneDNN and OpenBLAS"""
    library = build_release("attnkit_peers") / "bench/libattnkit_peers.so"
    interpreter, env = build_python()
    env["ATTNKIT_PEERS_LIBRARY"] = str(library)
    env["PYTHONPATH"] += os.pathsep + str(ROOT / "bench")
    os.execve(interpreter, (interpreter, "-m", "peers", *arguments), env)
