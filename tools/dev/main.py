"""./dev: sets up, builds and runs attnkit from a checkout."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from builds import build_release
from comparison import peers
from environments import CPP, run
from fuzzing import fuzz
from linting import lint
from portability import check
from python_package import python, wheel
from testing import test


def attnkit(arguments: list[str]) -> NoReturn:
    """ARGS...: run the command-line tool"""
    program = build_release("attnkit_cli") / "tools/cli/attnkit"
    os.execl(program, program, *arguments)


def bench(arguments: list[str]) -> NoReturn:
    """ARGS...: run the Google Benchmark suite"""
    program = build_release("attnkit_bench") / "bench/attnkit_bench"
    os.execl(program, program, *arguments)


def install(arguments: list[str]) -> None:
    """PREFIX: install the libraries, headers, CLI, CMake package and pkg-config file"""
    parser = argparse.ArgumentParser(prog="./dev install")
    parser.add_argument("prefix", type=Path, help="the folder that gets bin, include and lib")
    prefix = parser.parse_args(arguments).prefix.resolve()
    command = (CPP.tool("cmake"), "--install", build_release("attnkit_cli"), "--prefix", prefix)
    run(*command)
    run(*command, "--component", "cli-runtime")  # so that the prefix outlives the checkout


COMMANDS: list[Callable[[list[str]], None]] = [
    attnkit,
    bench,
    fuzz,
    install,
    test,
    lint,
    check,
    peers,
    python,
    wheel,
]


def main() -> int:
    commands = {command.__name__: command for command in COMMANDS}
    name, *arguments = sys.argv[1:] or [""]
    if name not in commands:
        asked = name in ("-h", "--help")
        usage = "\n".join(f"./dev {key} {command.__doc__}" for key, command in commands.items())
        print(usage, file=sys.stdout if asked else sys.stderr)
        return 0 if asked else 2
    try:
        commands[name](arguments)
    except subprocess.CalledProcessError as error:
        print(f"dev: {error.cmd[0]} failed with status {error.returncode}", file=sys.stderr)
        return error.returncode
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
