"""The pinned conda-forge environments, each installed on first use."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DEPS = Path(os.environ.get("ATTNKIT_DEPS", ROOT / ".deps")).resolve()
CPUS = len(os.sched_getaffinity(0))
INSTALLER = "py-rattler==0.30.2"


def run(*command: str | Path, env: dict[str, str] | None = None, cwd: Path | None = None) -> None:
    """Runs a set-up step. Its output goes to stderr: stdout belongs to the user's command."""
    subprocess.run(
        command, check=True, stdin=subprocess.DEVNULL, stdout=sys.stderr, env=env, cwd=cwd
    )


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps a second ./dev out of `folder` while this one changes it."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def install_from_conda_forge(specs: tuple[str, ...], prefix: Path) -> None:
    installer = DEPS / INSTALLER.replace("==", "-")
    env = {**os.environ, "PYTHONPATH": str(installer)}
    with locked(installer):  # one at a time, since the environments share a download cache
        if not installer.exists():
            run(sys.executable, "-m", "pip", "install", "-q", "--target", installer, INSTALLER)
        # In a process of its own, so that the installer's threads are gone before we exec.
        run(sys.executable, __file__, prefix, *specs, env=env)


@dataclass(frozen=True)
class Environment:
    name: str
    conda: tuple[str, ...]
    pip: tuple[str, ...] = ()

    def prefix(self) -> Path:
        """The environment's folder, brought up to date with the pins."""
        prefix = DEPS / self.name
        stamp = prefix / ".pins"
        pins = "\n".join((str(prefix), *self.conda, *self.pip))
        with locked(prefix):
            if not stamp.exists() or stamp.read_text() != pins:
                print(f"dev: installing the {self.name} environment", file=sys.stderr)
                install_from_conda_forge(self.conda, prefix)
                if self.pip:
                    pip = (prefix / "bin/python", "-m", "pip")
                    run(*pip, "install", "-q", "--no-compile", *self.pip)
                stamp.write_text(pins)
        return prefix

    def tool(self, name: str) -> Path:
        return self.prefix() / "bin" / name


def path_with(*environments: Environment) -> dict[str, str]:
    """The process environment, with the tools of `environments` first on PATH."""
    folders = [str(environment.prefix() / "bin") for environment in environments]
    return {**os.environ, "PATH": os.pathsep.join([*folders, os.environ.get("PATH", "")])}


CPP = Environment(
    "cpp",
    (
        "gxx==16.2.0",
        "sysroot_linux-64 2.28.*",  # with later ones, every program would need SSE4.2
        "cmake==4.4.4",
        "ninja==1.13.2",
        "pkg-config==0.29.2",
        "libhwy==1.4.0",
        "onednn ==3.13.4 omp*",
        "doctest==2.5.2",
        "benchmark==1.9.5",
        "cli11==2.7.2",
        "nlohmann_json==3.12.0",
    ),
)
PYTHON = Environment(
    "python",
    ("python 3.12.*", "pip", "libopenblas==0.3.34"),
    # From PyPI, which has newer releases, and the builds that most users run.
    pip=(
        "matplotlib==3.11.2",
        "mypy==2.5.0",
        "nanobind==3.1.0",
        "numpy==2.6.0",
        "onnx==1.24.0",
        "onnxruntime==1.32.0",
        "pytest==9.2.0",
        "ruff==0.17.9",
        "safetensors==0.8.0",
        "scikit-build-core==1.2.1",
        "torch==2.16.0",
        "transformers==5.27.1",
    ),
)
CLANG = Environment("llvm", ("clangxx==22.1.0", "clang-tools==22.1.0", "compiler-rt==22.1.0"))


async def solve_and_install(prefix: str, specs: list[str]) -> None:
    import rattler  # type: ignore[import-not-found]

    machine = rattler.VirtualPackage.detect()
    client = rattler.Client.default_client(max_retries=5)
    gateway = rattler.Gateway(client=client)
    records = await rattler.solve(["conda-forge"], specs, gateway, virtual_packages=machine)
    await rattler.install(records, prefix, client=client, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(solve_and_install(sys.argv[1], sys.argv[2:]))
