"""Running the built CLI, and the answers to hold it to."""

import json
import os
import struct
import subprocess
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("ATTNKIT_BUILD", ROOT / "build/release"))
PROGRAM = BUILD / "tools/cli/attnkit"
BACKENDS = ["highway", "onednn", "reference"]
PROJECTIONS = ("query", "key", "value")


def command(words, **arrays):
    """Each array is saved in the current folder, and passed by the flag of its name."""
    line = [str(PROGRAM), *(words.split() if isinstance(words, str) else words)]
    for name, array in arrays.items():
        np.save(f"{name}.npy", array)
        line += [f"--{name.replace('_', '-')}", f"{name}.npy"]
    return line


def call(line, status=0, **options):
    result = subprocess.run(line, capture_output=True, text=True, timeout=600, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def run(words, **arrays):
    result = call(command(f"run {words} --output y.npy", **arrays))
    assert result.stdout == ""
    return np.load("y.npy")


def refusal(words, **arrays):
    """The message of a `run` that must fail and leave the folder as it was."""
    line = command(f"run {words} --output y.npy", **arrays)
    Path("y.npy").write_text("old")
    before = sorted(os.listdir())
    result = call(line, status=2)
    assert (result.stdout, Path("y.npy").read_text(), sorted(os.listdir())) == ("", "old", before)
    return result.stderr


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual.astype(np.float64) - expected) / np.linalg.norm(expected)


def softmax(x, axis=-1):
    weights = np.exp(x.astype(np.float64) - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def layer_weights(hidden=8, prefix="", names=PROJECTIONS):
    return {
        f"{prefix}{name}.{part}": normal(*shape, seed=seed) / 3
        for seed, name in enumerate(names)
        for part, shape in (("weight", (hidden, hidden)), ("bias", (hidden,)))
    }


def layer_output(weights, x, heads=1, bias=0.0):
    q, k, v = (
        (x.astype(np.float64) @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0))
        .reshape(*x.shape[:-1], heads, -1)
        .swapaxes(-2, -3)
        for name in PROJECTIONS
    )
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]) + bias
    return (softmax(scores) @ v).swapaxes(-2, -3).reshape(x.shape)


def raw_safetensors(header, data=b"", padding=0):
    text = json.dumps(header).encode() + b" " * padding
    return struct.pack("<Q", len(text)) + text + data
