"""./dev check: other compilers, sanitizers and emulated CPUs."""

from __future__ import annotations

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from builds import build, build_release
from environments import CLANG, CPUS, Environment, run

ARM = Environment("arm", ("gxx_impl_linux-aarch64==15.2.0", "sysroot_linux-aarch64 2.28.*"))

# The target to test, and the qemu CPU to test it on.
ARM_CPUS = (
    ("sve", "max,sve512=on"),
    ("sve", "max,sve256=on"),
    ("neon_bf16", "max,sve=off"),
    ("neon", "cortex-a53"),
)
EMULATED_EFFORT = 5
# Only one, since each takes a minute to compile with a sanitizer.
SANITIZED_TARGET = "neon" if platform.machine() == "aarch64" else "avx2"
# Parsing the standard headers is most of a small file's time. The release tree and clang-tidy still
# take each file alone, so a missing include is found.
UNITY: dict[str, str | Path] = {"CMAKE_UNITY_BUILD": "ON", "CMAKE_UNITY_BUILD_BATCH_SIZE": "24"}


def emulator(machine: str, cpu: str) -> tuple[str, ...]:
    name = f"qemu-{machine}"
    program = shutil.which(name) or sys.exit(f"dev: {name} is missing; Debian has it in qemu-user")
    return (program, "-cpu", cpu)


def run_tests(tree: Path, *filters: str, launcher: tuple[str, ...] = (), **env: str | int) -> None:
    """Runs a tree's C++ tests, and prints their output in one piece."""
    result = subprocess.run(
        [*launcher, str(tree / "tests/attnkit_tests"), *filters],
        env={**os.environ, **{name: str(value) for name, value in env.items()}},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    print(" ".join(result.args), result.stdout, sep="\n", flush=True)
    result.check_returncode()


def run_emulated(tree: Path, machine: str, target: str, cpu: str) -> None:
    run_tests(
        tree,
        "--test-suite-exclude=full,native",
        "--test-case-exclude=memory:*,server:*",  # slow here, and the same code on every CPU
        launcher=emulator(machine, cpu),
        ATTNKIT_TEST_TARGET=target,
        ATTNKIT_TEST_EFFORT=EMULATED_EFFORT,
    )


def build_sanitized(name: str, sanitizers: str) -> Path:
    flags = f"-O1 -gline-tables-only -fsanitize={sanitizers} -fno-sanitize-recover=all"
    flags += " -ftrivial-auto-var-init=pattern"  # floats on the stack start as NaN, as scratch does
    options: dict[str, str | Path] = {
        "CMAKE_CXX_COMPILER": CLANG.tool("clang++"),
        "CMAKE_BUILD_TYPE": "None",
        "CMAKE_CXX_FLAGS": flags,
        # That part of the runtime holds an operator new, and the tests have their own.
        "CMAKE_EXE_LINKER_FLAGS": "-fno-sanitize-link-c++-runtime",
        "ATTNKIT_TARGETS": SANITIZED_TARGET,
        "ATTNKIT_TESTS": "ON",
    }
    return build(name, options | UNITY, ["attnkit_tests"])


def clang() -> None:
    """the library builds without warnings on Clang"""
    # Its warnings come before the optimiser, which would take seven times as long on the tiles.
    options: dict[str, str | Path] = {
        "CMAKE_CXX_COMPILER": CLANG.tool("clang++"),
        "CMAKE_BUILD_TYPE": "None",
    }
    build("clang", options | UNITY, ["attnkit"])


def asan() -> None:
    """the tests under AddressSanitizer and UBSan"""
    run_tests(
        build_sanitized("asan", "address,undefined"),
        "--test-suite-exclude=full",
        ATTNKIT_TEST_EFFORT=30,
        ASAN_OPTIONS="allocator_may_return_null=1",
        UBSAN_OPTIONS="print_stacktrace=1",
    )


def tsan() -> None:
    """the tests under ThreadSanitizer"""
    run_tests(
        build_sanitized("tsan", "thread"),
        "--test-suite-exclude=full,native",
        ATTNKIT_TEST_EFFORT=20,
        ATTNKIT_TEST_TARGET=SANITIZED_TARGET,
        TSAN_OPTIONS="allocator_may_return_null=1",
    )


def no_avx() -> None:
    """the tests and the command-line tool on an emulated x86-64 without AVX"""
    tree = build("no-avx", {"ATTNKIT_TESTS": "ON"}, ["attnkit_tests"])
    run_emulated(tree, "x86_64", "sse2", "qemu64")
    # oneDNN, which this program links, needs SSE4.1.
    program = build_release("attnkit_cli") / "tools/cli/attnkit"
    tool = (*emulator("x86_64", "Nehalem"), str(program))
    target = json.loads(subprocess.check_output([*tool, "info", "--json"]))["target"]
    if target != "sse2":
        sys.exit(f"dev: a CPU without AVX chose the target {target}")
    run(*tool, "compare", "self-attention", "--batch=1", "--seq=20", "--hidden=32")


def arm() -> None:
    """the tests on emulated NEON, NEON with BF16, and SVE of 256 and 512 bits"""
    options: dict[str, str | Path] = {
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": "aarch64",
        "CMAKE_CXX_COMPILER": ARM.tool("aarch64-conda-linux-gnu-g++"),
        "CMAKE_CXX_FLAGS": "-Wno-subobject-linkage",  # a unity build makes headers of the sources
        "CMAKE_EXE_LINKER_FLAGS": "-static",
        "ATTNKIT_TESTS": "ON",
    }
    tree = build("arm", options | UNITY, ["attnkit_tests"])
    with ThreadPoolExecutor(CPUS) as pool:
        list(pool.map(lambda pair: run_emulated(tree, "aarch64", *pair), ARM_CPUS))


CHECKS: dict[str, Callable[[], None]] = {
    each.__name__.replace("_", "-"): each for each in (clang, asan, tsan, arm, no_avx)
}


def check(arguments: list[str]) -> None:
    """[NAME...]: try other compilers, sanitizers and emulated CPUs"""
    parser = argparse.ArgumentParser(
        prog="./dev check",
        epilog="\n".join(f"  {name:8}{each.__doc__}" for name, each in CHECKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="from below")
    names = parser.parse_args(arguments).names or list(CHECKS)
    if unknown := [name for name in names if name not in CHECKS]:
        parser.error(f"there is no check named {unknown[0]}; choose from {', '.join(CHECKS)}")
    for name in names:
        start = time.monotonic()
        CHECKS[name]()
        print(f"{name}: ok in {time.monotonic() - start:.0f} s", flush=True)
