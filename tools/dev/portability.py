"""./dev check: other compilers, sanitizers and emulated CPUs."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from builds import build, build_release
from environments import CLANG, CPUS, Environment, run

# Highway does not build NEON with BF16 on Debian 12's cross-compiler.
ARM = Environment("arm", ("gxx_impl_linux-aarch64==15.2.0", "sysroot_linux-aarch64 2.28.*"))

# The target to test, and the qemu CPU to test it on.
ARM_CPUS = (
    ("sve", "max,sve512=on"),
    ("sve", "max,sve256=on"),
    ("neon_bf16", "max,sve=off"),
    ("neon", "cortex-a53"),
)
EMULATED_EFFORT = 5
SMALL_LAYER = ("self-attention", "--batch=1", "--seq=20", "--hidden=32")


def system_tool(name: str, package: str) -> str:
    return shutil.which(name) or sys.exit(f"dev: {name} is missing; Debian has it in {package}")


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
        launcher=(system_tool(f"qemu-{machine}", "qemu-user"), "-cpu", cpu),
        ATTNKIT_TEST_TARGET=target,
        ATTNKIT_TEST_EFFORT=EMULATED_EFFORT,
    )


def best_target(*launcher: str) -> str:
    program = build_release("attnkit_cli") / "tools/cli/attnkit"
    return str(
        json.loads(subprocess.check_output([*launcher, program, "info", "--json"]))["target"]
    )


def build_sanitized(name: str, sanitizers: str, target: str) -> Path:
    flags = f"-O1 -gline-tables-only -fsanitize={sanitizers} -fno-sanitize-recover=all"
    options: dict[str, str | Path] = {
        "CMAKE_CXX_COMPILER": CLANG.tool("clang++"),
        "CMAKE_BUILD_TYPE": "None",
        "CMAKE_CXX_FLAGS": flags,
        # That part of the runtime holds an operator new, and the tests have their own.
        "CMAKE_EXE_LINKER_FLAGS": "-fno-sanitize-link-c++-runtime",
        "ATTNKIT_TARGETS": target,
        "ATTNKIT_TESTS": "ON",
    }
    return build(name, options, ["attnkit_tests"])


def gcc12() -> None:
    """the library builds without warnings on g++ 12"""
    build("gcc12", {"CMAKE_CXX_COMPILER": system_tool("g++-12", "g++-12")}, ["attnkit"])


def clang() -> None:
    """the library builds without warnings on Clang"""
    build("clang", {"CMAKE_CXX_COMPILER": CLANG.tool("clang++")}, ["attnkit"])


def asan() -> None:
    """the tests under AddressSanitizer and UBSan, on this CPU's best target"""
    run_tests(
        build_sanitized("asan", "address,undefined", best_target()),
        "--test-suite-exclude=full",
        ATTNKIT_TEST_EFFORT=30,
        ASAN_OPTIONS="allocator_may_return_null=1",
        UBSAN_OPTIONS="print_stacktrace=1",
    )


def tsan() -> None:
    """the tests under ThreadSanitizer"""
    run_tests(
        build_sanitized("tsan", "thread", best_target()),
        "--test-suite-exclude=full,native",
        ATTNKIT_TEST_EFFORT=20,
        TSAN_OPTIONS="allocator_may_return_null=1",
    )


def no_avx() -> None:
    """the tests and the command-line tool on an emulated x86-64 without AVX"""
    launcher = (system_tool("qemu-x86_64", "qemu-user"), "-cpu", "qemu64")
    if (target := best_target(*launcher)) != "sse2":
        sys.exit(f"dev: a CPU without AVX chose the target {target}")
    tree = build_release("attnkit_tests")
    run(*launcher, tree / "tools/cli/attnkit", "compare", *SMALL_LAYER)
    run_emulated(tree, "x86_64", "sse2", "qemu64")


def arm() -> None:
    """the tests on emulated NEON, NEON with BF16, and SVE of 256 and 512 bits"""
    options: dict[str, str | Path] = {
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": "aarch64",
        "CMAKE_CXX_COMPILER": ARM.tool("aarch64-conda-linux-gnu-g++"),
        "CMAKE_EXE_LINKER_FLAGS": "-static",
        "ATTNKIT_TESTS": "ON",
    }
    tree = build("arm", options, ["attnkit_tests"])
    with ThreadPoolExecutor(CPUS) as pool:
        list(pool.map(lambda pair: run_emulated(tree, "aarch64", *pair), ARM_CPUS))


CHECKS: dict[str, Callable[[], None]] = {
    each.__name__.replace("_", "-"): each for each in (gcc12, clang, asan, tsan, no_avx, arm)
}


def check(arguments: list[str]) -> None:
    """[NAME...]: try other compilers, sanitizers and emulated CPUs"""
    parser = argparse.ArgumentParser(
        prog="./dev check",
        epilog="\n".join(f"  {name:8}{each.__doc__}" for name, each in CHECKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="from below (default: all)")
    names = parser.parse_args(arguments).names or list(CHECKS)
    if unknown := [name for name in names if name not in CHECKS]:
        parser.error(f"there is no check named {unknown[0]}; choose from {', '.join(CHECKS)}")
    for name in names:
        start = time.monotonic()
        CHECKS[name]()
        print(f"{name}: ok in {time.monotonic() - start:.0f} s", flush=True)
