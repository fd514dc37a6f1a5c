"""Checks every form on a case, then times those that are right, in turns."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from . import libraries, native
from .cases import Case, expected_rows, write_inputs
from .goals import past_caches
from .libraries import BF16_WEIGHTS, FAST, LIBRARIES
from .machine import bf16_hardware
from .results import Entry, Row, Run
from .workers import Worker

TURN_SECONDS = 0.025
# After this many rounds, a peer's form that is this much slower than the best one sits out.
OPEN_ROUNDS, OUTCLASSED = 2, 1.5


def entry_for(case: Case, library: str, form: str, outcome: float | str) -> Entry:
    if isinstance(outcome, str):
        return Entry(library, form, problem=outcome)
    # Wide of rounding, and far below what a wrong mask, scale or layout gives.
    tolerance = 2e-2 if case.dtype == "bf16" or form in (FAST, BF16_WEIGHTS) else 1e-4
    if outcome <= tolerance:
        return Entry(library, form, error=outcome)
    return Entry(library, form, problem=f"wrong result: relative error {outcome:.1e}")


def contenders(entries: list[Entry]) -> list[Entry]:
    best = min((entry.seconds for entry in entries if entry.is_peer), default=0)
    return [entry for entry in entries if not entry.is_peer or entry.seconds <= OUTCLASSED * best]


def race(
    case: Case, run: Run, judge: Worker, gauge: Worker, workers: dict[str, Worker], folder: Path
) -> Row:
    judge.call(write_inputs, case, folder)
    expected = judge.call(expected_rows, case, folder)
    entries = []
    for library, worker in workers.items():
        outcomes = worker.call(libraries.prepare, library, case, folder, expected, run.threads)
        entries += [entry_for(case, library, *outcome) for outcome in outcomes.items()]

    row = Row(case, entries)
    field = [entry for entry in entries if not entry.problem]
    for done in range(run.rounds):
        if done == OPEN_ROUNDS:
            field = contenders(field)
        for entry in field:
            worker = workers[entry.library]
            entry.turns.append(worker.call(libraries.take_turn, entry.form, TURN_SECONDS))
        field.reverse()
        if past_caches(case):
            bandwidth = gauge.call(native.read_bandwidth, run.threads)
            row.read_bandwidth = max(row.read_bandwidth, bandwidth)
    return row


def run_cases(cases: Sequence[Case], threads: int, rounds: int) -> Run:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def start(name: str) -> Worker:
            # A threaded MKL, which NumPy loads, would put its OpenMP runtime in place of oneDNN's.
            os.environ["MKL_THREADING_LAYER"] = "INTEL" if name == "PyTorch" else "SEQUENTIAL"
            return stack.enter_context(Worker(name))

        judge, gauge = start("reference"), start("limits")
        workers = {library: start(library) for library in LIBRARIES}
        versions = {name: worker.call(libraries.version, name) for name, worker in workers.items()}
        run = Run(gauge.call(native.cpu_name), bf16_hardware(), threads, rounds, versions)

        def measure_limits() -> None:
            peak, bandwidth = gauge.call(native.measure_limits, threads)
            run.fma_peak = max(run.fma_peak, peak)
            run.read_bandwidth = max(run.read_bandwidth, bandwidth)

        for index, case in enumerate(cases):
            print(f"[{index + 1}/{len(cases)}] {case.name}", file=sys.stderr)
            run.rows.append(race(case, run, judge, gauge, workers, folder))
            if index % 10 == 0 or case is cases[-1]:  # a machine's speed drifts
                measure_limits()
        return run
