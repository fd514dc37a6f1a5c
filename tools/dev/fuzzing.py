"""./dev fuzz: libFuzzer, under AddressSanitizer and UBSan."""

from __future__ import annotations

import argparse

from builds import build
from environments import CLANG, ROOT, path_with, run

SOURCES = ROOT / "tests/fuzz"
SANITIZERS = "-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all"


def fuzz(arguments: list[str]) -> None:
    """[--seconds N] [NAME...]: fuzz the file readers and the C API"""
    names = sorted(folder.name for folder in (SOURCES / "inputs").iterdir())
    parser = argparse.ArgumentParser(prog="./dev fuzz")
    parser.add_argument("--seconds", type=int, default=600, help="for each (default: %(default)s)")
    parser.add_argument("names", nargs="*", help=f"of {', '.join(names)} (default: all)")
    options = parser.parse_args(arguments)
    if unknown := set(options.names) - set(names):
        parser.error(f"there is no fuzzer {unknown.pop()}; there are {', '.join(names)}")

    for name in options.names or names:
        tree = build(
            "fuzz",
            {
                "CMAKE_CXX_COMPILER": CLANG.tool("clang++"),
                "CMAKE_CXX_FLAGS_RELEASE": f"-O1 -gline-tables-only {SANITIZERS}",
                "ATTNKIT_TARGETS": "avx2;sse2;neon",
                "ATTNKIT_CLI": "ON",
                "ATTNKIT_FUZZ": "ON",
            },
            [f"{name}_fuzzer"],
        )
        corpus = tree / "corpus" / name
        corpus.mkdir(parents=True, exist_ok=True)
        kept = SOURCES / "inputs" / name  # a failing input lands here, and so becomes a test
        run(
            tree / "tests/fuzz" / f"{name}_fuzzer",
            f"-max_total_time={options.seconds}",
            "-max_len=1024",
            "-timeout=180",
            "-report_slow_units=180",
            f"-artifact_prefix={kept}/",
            corpus,
            kept,
            env=path_with(CLANG),
        )
