"""The CMake build trees under build/."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from environments import CPP, ROOT, locked, path_with, run

BUILD = ROOT / "build"


def configure(name: str, options: dict[str, str | Path]) -> Path:
    """Configures build/`name` if its options changed, and returns it."""
    folder = BUILD / name
    settings = {
        "CMAKE_CXX_COMPILER": CPP.tool("g++"),
        "CMAKE_PREFIX_PATH": CPP.prefix(),
        "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
        "CMAKE_INSTALL_LIBDIR": "lib",
        "CMAKE_COMPILE_WARNING_AS_ERROR": "ON",
        **options,
    }
    arguments = [f"-D{key}={value}" for key, value in settings.items()]
    cmake, env, stamp = CPP.tool("cmake"), path_with(CPP), folder / "options.txt"
    with locked(folder):
        if not stamp.exists() or stamp.read_text().splitlines() != arguments:
            run(cmake, "--fresh", "-S", ROOT, "-B", folder, "-GNinja", *arguments, env=env)
            stamp.write_text("\n".join(arguments))
    return folder


def build(name: str, options: dict[str, str | Path], targets: Sequence[str] = ()) -> Path:
    """Builds `targets` (or all) in build/`name`, and returns that folder."""
    folder, cmake = configure(name, options), CPP.tool("cmake")
    with locked(folder):
        run(cmake, "--build", folder, "--target", *(targets or ["all"]), env=path_with(CPP))
    return folder


def build_release(*targets: str) -> Path:
    """The C++ tree: the library, its oneDNN backend, the CLI, the tests and the benchmarks."""
    parts = ("ONEDNN", "CLI", "TESTS", "BENCH")
    return build("release", {f"ATTNKIT_{part}": "ON" for part in parts}, targets)
