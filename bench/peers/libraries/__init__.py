"""One module a library, each with `version()` and `forms(case, inputs, threads)`. A module is
imported only in that library's own process, where the functions here run."""

from __future__ import annotations

import importlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ..arrays import Array, to_f64
from ..cases import Case, checked_rows, read_inputs
from ..machine import spread_threads

OURS = "attnkit"
LIBRARIES = (OURS, "PyTorch", "ONNX Runtime", "oneDNN", "OpenBLAS")

# The forms that the goals refer to.
EXACT, FAST, BF16_WEIGHTS, ONE_THREAD = "exact", "fast", "bf16 weights", "1 thread"
PLAIN_MODULE, FOLDED = "plain module", "folded heads"
COMPUTE_BOUND = ("bert", "whisper", "llama-prefill", "vae", "square", "long")
FEW_ROWS = 8


@dataclass(frozen=True)
class Form:
    """One way for a library to compute a case."""

    call: Callable[[], Any]
    result: Callable[[Any], Array] = np.asarray  # from what `call` returns; never timed


# Making a form packs its weights. It raises RuntimeError if the library refuses the case.
Forms = dict[str, Callable[[], Form]]

_inputs: list[Array] = []
_ready: dict[str, Form] = {}


def module_of(library: str) -> ModuleType:
    return importlib.import_module(f".with_{library.lower().replace(' ', '')}", __name__)


def version(library: str) -> str:
    return str(module_of(library).version())


def prepare(
    library: str, case: Case, folder: Path, expected: Array, threads: int
) -> dict[str, float | str]:
    """Runs each form once. Gives its relative L2 error, or the reason why it does not run."""
    _ready.clear()
    _inputs[:] = read_inputs(case, folder)
    outcomes: dict[str, float | str] = {}
    for name, make in module_of(library).forms(case, _inputs, threads).items():
        try:
            form = _ready[name] = make()
            output = form.result(form.call()).reshape(case.output_shape())
        except RuntimeError as refusal:
            outcomes[name] = str(refusal)
        else:
            difference = to_f64(checked_rows(output)) - expected
            outcomes[name] = math.sqrt(np.square(difference).sum() / np.square(expected).sum())
    return outcomes


def take_turn(name: str, seconds: float) -> float:
    """Calls a form over and over for so long, and at least once. Gives the shortest time."""
    call, best = _ready[name].call, math.inf
    spread_threads()
    deadline = time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        call()
        now = time.perf_counter()
        best = min(best, now - start)
        if now >= deadline:
            return best
