"""The ratios that attnkit aims for, and how a run stands against them."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from dataclasses import dataclass

from .cases import Case
from .libraries import BF16_WEIGHTS, EXACT, FAST, ONE_THREAD, OURS, PLAIN_MODULE
from .results import Entry, Row, Run

# Whatever the mean, no shape may be slower than this against its rival.
FLOOR = 0.95

Selection = Callable[[Case], bool]
Rival = Callable[[Entry], bool]


def is_peer(entry: Entry) -> bool:
    return entry.is_peer


def own(form: str) -> Rival:
    return lambda entry: (entry.library, entry.form) == (OURS, form)


def made_by(library: str) -> Rival:
    return lambda entry: entry.library == library


@dataclass(frozen=True)
class Goal:
    title: str
    selects: Selection
    target: float | None  # for the geometric mean; None: only reported
    rival: Rival | None = is_peer  # None: the machine's limit, and every shape must reach `target`
    form: str = EXACT
    meanwhile: bool = False  # the limit is the read bandwidth between the row's own turns

    def ratio(self, run: Run, row: Row) -> float | None:
        ours = row.ours(self.form)
        if ours is None or not self.selects(row.case):
            return None
        if self.meanwhile:
            rate = row.case.bytes_moved() / ours.seconds
            return rate / row.read_bandwidth if row.read_bandwidth else None
        if self.rival is None:
            return run.limit(row.case)[0] / ours.seconds
        return next((e.seconds / ours.seconds for e in row.timed() if self.rival(e)), None)


@dataclass(frozen=True)
class Standing:
    goal: Goal
    ratios: dict[str, float]  # by case name

    @property
    def mean(self) -> float:
        return statistics.geometric_mean(self.ratios.values())

    @property
    def worst(self) -> tuple[str, float]:
        return min(self.ratios.items(), key=lambda item: item[1])

    @property
    def met(self) -> bool | None:
        if self.goal.target is None:
            return None
        floor = self.goal.target if self.goal.rival is None else FLOOR
        return self.mean >= self.goal.target and self.worst[1] >= floor


def of(*groups: str, dtype: str = "f32") -> Selection:
    return lambda case: case.group in groups and case.dtype == dtype


def named(table: str, *shapes: str) -> Selection:
    return lambda case: (case.table, case.dtype) == (table, "f32") and case.shape in shapes


past_caches = named("attention", "llama-decode", "llama-decode-b16", "qwen-decode")


def goals(run: Run) -> list[Goal]:
    layer, linear = of("self_attention"), of("linear")
    prefill, prefill_bf16 = of("dense", "causal"), of("dense", "causal", dtype="bf16")
    decode, decode_bf16 = of("decode"), of("decode", dtype="bf16")
    large = named("attention", "bert", "whisper", "llama-prefill", "vae")
    widens = run.bf16_hardware == "none"
    fast_gain = {"none": 1.3, "amx": 2.0}.get(run.bf16_hardware)
    share = "avx2" in run.versions[OURS]  # the goals for the FMA peak are set for AVX2

    def rewritten(entry: Entry) -> bool:
        return entry.library != OURS

    return [
        Goal(
            "Layer, against the plain PyTorch module", layer, 1.7, lambda e: e.form == PLAIN_MODULE
        ),
        Goal("Layer", layer, 1.3),
        Goal("Dense and causal attention", prefill, 1.3),
        Goal("Window attention", of("window"), 4),
        Goal("Decode", decode, 3),
        Goal("Decode, bf16", decode_bf16, 4),
        Goal("Dense and causal attention, bf16", prefill_bf16, 1.4 if widens else 1.3),
        Goal("Linear", linear, 1.1),
        Goal("Linear, 8 rows", named("linear", "tokens-8"), 1.5),
        Goal("Linear, bf16, against oneDNN", of("linear", dtype="bf16"), 1, made_by("oneDNN")),
        Goal("Linear, bf16 weights, against our f32", linear, 1.6, own(EXACT), BF16_WEIGHTS),
        Goal("GEMM, unpacked, four transposes", of("gemm"), 1),
        Goal("Softmax", of("softmax"), 1.3),
        Goal("Fast attention, against our exact", prefill, fast_gain, own(EXACT), FAST),
        Goal(
            "Fast attention, bf16, against PyTorch",
            prefill_bf16,
            1.8 if widens else None,
            made_by("PyTorch"),
            FAST,
        ),
        Goal("Fast layer, against our exact", layer, None, own(EXACT), FAST),
        Goal("Decode, peers' heads folded by hand", decode, None, rewritten),
        Goal("Decode, bf16, peers' heads folded by hand", decode_bf16, None, rewritten),
        Goal(
            f"{run.threads} threads, against our 1",
            lambda _: True,
            1.85 if run.threads == 2 else None,
            own(ONE_THREAD),
        ),
        Goal("Large attention, of the FMA peak", large, 0.85 if share else None, None),
        Goal("Large fast attention, of the FMA peak", large, 1 if widens else None, None, FAST),
        Goal(
            "Linear from 128 rows, of the FMA peak",
            lambda case: linear(case) and case["rows"] >= 128,
            0.9 if share else None,
            None,
        ),
        Goal("Decode past the caches, of read bandwidth", past_caches, 0.75, None),
        Goal("The same, of the bandwidth meanwhile", past_caches, None, None, meanwhile=True),
    ]


def standings(run: Run) -> list[Standing]:
    """Of the goals that the run has rows for."""
    found = []
    for goal in goals(run):
        ratios = {row.case.name: ratio for row in run.rows if (ratio := goal.ratio(run, row))}
        if ratios:
            found.append(Standing(goal, ratios))
    return found
