"""The package as users install it, in a clean virtual environment outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CLEAN = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
RUN_THE_LAYER = """
import sys, attnkit, numpy as np
assert attnkit.__file__.startswith(sys.prefix)
eye = np.eye(4, dtype=np.float32)
weights = {f"{name}.weight": eye for name in ("query", "key", "value")}
scores = np.exp(eye / 2)
out = attnkit.SelfAttention.from_state_dict(weights)(eye)
np.testing.assert_allclose(out, scores / scores.sum(1), rtol=1e-6)
"""


@pytest.fixture
def in_venv(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True, env=CLEAN)

    def run(*arguments, status=0, **variables):
        result = subprocess.run(
            [tmp_path / "venv/bin/python", *arguments],
            cwd=tmp_path,
            env=CLEAN | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert result.returncode == status, result.stdout
        return result.stdout

    return run


def test_wheel(tmp_path, in_venv):
    subprocess.run([ROOT / "dev", "wheel", "dist"], check=True, cwd=tmp_path)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = {Path(name).name: name for name in archive.namelist()}
        assert {"py.typed", "_native.pyi", "NOTICE"} <= set(names)
        (module,) = (name for name in names.values() if name.endswith((".so", ".a", ".h")))
        module = archive.extract(module, tmp_path / "unpacked")
    dynamic = subprocess.check_output(["readelf", "--dynamic", module], text=True)
    assert "libc.so" in dynamic
    for dependency in ("libhwy", "libdnnl", "libstdc++", "libgomp", "RPATH", "RUNPATH"):
        assert dependency not in dynamic
    in_venv("-m", "pip", "install", wheel)
    in_venv("-c", RUN_THE_LAYER)


@pytest.mark.full
def test_pip_install_from_git(in_venv):
    install = ("-m", "pip", "install", f"git+{ROOT.as_uri()}")
    without_highway = "-DCMAKE_DISABLE_FIND_PACKAGE_hwy=ON"
    assert "needs Highway 1.4" in in_venv(*install, status=1, CMAKE_ARGS=without_highway)
    in_venv(*install, CMAKE_PREFIX_PATH=str(Path(shutil.which("g++")).parents[1]))
    in_venv("-c", RUN_THE_LAYER)
