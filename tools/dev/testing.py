"""./dev test: the C++ tests, then the Python tests."""

from __future__ import annotations

import argparse
import subprocess
import sys

from builds import build_release
from environments import CPP, CPUS, ROOT
from python_package import build_python


def test(arguments: list[str]) -> None:
    """[--full]: run the C++ and Python tests"""
    parser = argparse.ArgumentParser(prog="./dev test")
    parser.add_argument("--full", action="store_true", help="add those that need GBs or minutes")
    full = parser.parse_args(arguments).full

    tree = build_release()
    python, env = build_python()
    env["ATTNKIT_BUILD"] = str(tree)
    # Verbose, so that the targets which were skipped are shown.
    ctest = [str(CPP.tool("ctest")), "--test-dir", str(tree), "--verbose", f"-j{CPUS}"]
    pytest = [str(python), "-m", "pytest", "tests"]
    if not full:
        ctest += ["--label-exclude", "full"]
        pytest += ["-m", "not full"]
    statuses = [subprocess.run(suite, cwd=ROOT, env=env).returncode for suite in (ctest, pytest)]
    if any(statuses):
        sys.exit(1)
