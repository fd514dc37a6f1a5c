"""The Python package: its build tree, ./dev python and ./dev wheel."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NoReturn

from builds import build
from environments import CPP, PYTHON, ROOT, locked, path_with, run


def build_module() -> Path:
    options: dict[str, str | Path] = {
        "ATTNKIT_PYTHON": "ON",
        "Python_EXECUTABLE": PYTHON.tool("python"),
        # So that the module loads where the system's libstdc++ is older than our compiler's.
        "CMAKE_MODULE_LINKER_FLAGS": "-static-libstdc++",
    }
    return build("python", options, ["_native"])


def build_python() -> tuple[Path, dict[str, str]]:
    """Builds the package. Returns the interpreter, and the environment in which it finds it."""
    folders = [str(build_module() / "tools/python"), os.environ.get("PYTHONPATH", "")]
    env = path_with(PYTHON, CPP)  # torch.compile needs a compiler
    env |= {"PYTHONPATH": os.pathsep.join(filter(None, folders)), "PYTHONNOUSERSITE": "1"}
    return PYTHON.tool("python"), env


def python(arguments: list[str]) -> NoReturn:
    """ARGS...: run Python with the freshly built package, PyTorch, transformers and ONNX"""
    interpreter, env = build_python()
    os.execve(interpreter, [str(interpreter), *arguments], env)


def wheel(arguments: list[str]) -> None:
    """[FOLDER]: make a self-contained wheel in FOLDER or dist/"""
    destination = arguments[0] if arguments else ROOT / "dist"
    tree = build_module()  # reused, so that the kernels are compiled once
    pip = (PYTHON.tool("python"), "-m", "pip", "wheel", "--no-deps", "--no-build-isolation")
    with locked(tree):
        run(*pip, f"-Cbuild-dir={tree}", "-w", destination, ROOT, env=path_with(PYTHON, CPP))
