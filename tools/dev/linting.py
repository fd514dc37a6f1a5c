"""./dev lint: the formatters, the linters and the type checker."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from builds import build
from environments import CLANG, CPUS, PYTHON, ROOT

SOURCE_FOLDERS = ("lib", "dispatch", "tests", "bench", "tools", "docs")


def passes(*command: str | Path) -> bool:
    """Runs one check, and shows its output if it fails."""
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout + result.stderr, end="", flush=True)
    return result.returncode == 0


def compile_commands() -> Path:
    """A folder whose compile_commands.json has one Clang command for each source file."""
    parts = ("ONEDNN", "CLI", "TESTS", "BENCH", "PYTHON")
    options: dict[str, str | Path] = {
        "CMAKE_CXX_COMPILER": CLANG.tool("clang++"),
        "CMAKE_DISABLE_PRECOMPILE_HEADERS": "ON",  # nothing is built in this tree
        "Python_EXECUTABLE": PYTHON.tool("python"),
        **{f"ATTNKIT_{part}": "ON" for part in parts},
    }
    tree = build("lint", options, ["build.ninja"])
    # The kernels are listed once for each target, and the best target has the most code.
    commands = json.loads((tree / "compile_commands.json").read_text())
    first_of_each = {command["file"]: command for command in reversed(commands)}
    folder = tree / "one_each"
    folder.mkdir(exist_ok=True)
    (folder / "compile_commands.json").write_text(json.dumps(list(first_of_each.values())))
    return folder


def clang_tidy_passes(files: list[Path]) -> bool:
    """Headers are checked through the files that include them."""
    sources = [file for file in files if file.suffix == ".cc"]
    if not sources:
        return True
    command = (CLANG.tool("clang-tidy"), "--quiet", "-p", compile_commands())
    with ThreadPoolExecutor(CPUS) as pool:
        return all(list(pool.map(lambda source: passes(*command, source), sources)))


def check_cpp(files: list[Path], fix: bool) -> dict[str, bool]:
    mode = ("-i",) if fix else ("--dry-run", "--Werror")
    return {
        "clang-format": passes(CLANG.tool("clang-format"), *mode, *files),
        "clang-tidy": clang_tidy_passes(files),
    }


def mypy_passes(files: list[Path]) -> bool:
    """Each folder of scripts, and the package, is a program of its own."""
    programs = {file.parent for file in files if ROOT / "tests" not in file.parents}
    mypy: tuple[str | Path, ...] = ("env", "MYPYPATH=tools/python", PYTHON.tool("mypy"), "--strict")
    return all([passes(*mypy, folder) for folder in sorted(programs)])


def check_python(files: list[Path], fix: bool) -> dict[str, bool]:
    ruff = PYTHON.tool("ruff")
    return {
        "ruff check": passes(ruff, "check", "--fix" if fix else "--no-fix", *files),
        "ruff format": passes(ruff, "format", *([] if fix else ["--diff"]), *files),
        "mypy": mypy_passes(files),
    }


def lint(arguments: list[str]) -> None:
    """[--fix] [PATH...]: run clang-format, clang-tidy, ruff and mypy"""
    parser = argparse.ArgumentParser(prog="./dev lint")
    parser.add_argument("--fix", action="store_true", help="reformat, and apply ruff's safe fixes")
    parser.add_argument("paths", nargs="*", type=Path, help="files or folders (default: all)")
    options = parser.parse_args(arguments)
    for path in options.paths:
        if not path.exists():
            parser.error(f"{path} does not exist")
    roots = [path.resolve() for path in options.paths] or [ROOT / name for name in SOURCE_FOLDERS]
    files = sorted({file for root in roots for file in (root, *root.rglob("*"))})

    results: dict[str, bool] = {}
    for suffixes, check in (((".py", ".pyi"), check_python), ((".h", ".c", ".cc"), check_cpp)):
        if chosen := [file for file in files if file.suffix in suffixes]:
            results |= check(chosen, options.fix)
    for name, passed in results.items():
        print(f"{name}: {'ok' if passed else 'FAILED'}")
    if not all(results.values()):
        sys.exit(1)
