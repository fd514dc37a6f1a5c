"""What is timed: each shape's inputs, its right answer, and how much work it is."""

from __future__ import annotations

import csv
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .arrays import Array, aligned_copy, to_bf16, to_f64

TABLES = ("self_attention", "attention", "linear", "gemm", "softmax")
CHECKED_ROWS = 64


@dataclass(frozen=True)
class Case:
    table: str
    group: str
    shape: str
    dtype: str
    sizes: dict[str, int]
    transposes: str = ""  # of a gemm's operands, as in BLAS: nn, nt, tn or tt

    def __getitem__(self, column: str) -> int:
        return self.sizes[column]

    @property
    def name(self) -> str:
        return "/".join(filter(None, (self.table, self.shape, self.transposes, self.dtype)))

    def input_shapes(self) -> list[tuple[int, ...]]:
        """As stored: a transposed operand has its axes exchanged."""
        if self.table == "softmax":
            return [(self["rows"], self["cols"])]
        if self.table == "linear":
            return [(self["rows"], self["in"]), (self["out"], self["in"]), (self["out"],)]
        if self.table == "gemm":
            shapes = (self["rows"], self["in"]), (self["in"], self["out"])
            return [s[::-1] if t == "t" else s for s, t in zip(shapes, self.transposes)]
        if self.table == "self_attention":
            hidden = self["hidden"]
            return [(self["batch"], self["seq"], hidden), *[(hidden, hidden), (hidden,)] * 3]
        keys = (self["batch"], self["kv_heads"], self["kv_len"])
        queries = (self["batch"], self["q_heads"], self["q_len"])
        return [(*queries, self["dim"]), (*keys, self["dim"]), (*keys, self["v_dim"])]

    def output_shape(self) -> tuple[int, ...]:
        if self.table in ("linear", "gemm"):
            return self["rows"], self["out"]
        first = self.input_shapes()[0]
        return (*first[:-1], self["v_dim"]) if self.table == "attention" else first

    def visible(self) -> Array:
        """[q_len, kv_len], true where a query sees a key. Causal means bottom-right."""
        keys = np.arange(self["kv_len"])
        positions = np.arange(self["kv_len"] - self["q_len"], self["kv_len"])[:, None]
        last = positions if self["causal"] else np.full_like(positions, self["kv_len"])
        first = positions - self.sizes.get("window_left", self["kv_len"])
        return np.asarray((first <= keys) & (keys <= last))

    def needs_mask(self) -> bool:
        """Whether it hides keys in a way that a top-left causal flag does not."""
        shifted = self["causal"] and self["q_len"] != self["kv_len"]
        return bool(shifted) or "window_left" in self.sizes

    def additive_mask(self) -> Array:
        return aligned_copy(np.where(self.visible(), np.float32(0), np.float32(-np.inf)))

    def flops(self) -> int:
        """Useful multiplies and adds: hidden scores do not count."""
        if self.table == "softmax":
            return 0
        if self.table == "self_attention":
            return math.prod(self.output_shape()) * (6 * self["hidden"] + 4 * self["seq"])
        if self.table == "attention":
            scores = self["batch"] * self["q_heads"] * int(self.visible().sum())
            return 2 * scores * (self["dim"] + self["v_dim"])
        return 2 * self["rows"] * self["in"] * self["out"]

    def bytes_moved(self) -> int:
        """Each input and the output, once."""
        elements = sum(map(math.prod, (*self.input_shapes(), self.output_shape())))
        return elements * (2 if self.dtype == "bf16" else 4)


def read_cases(folder: Path, bf16_linear: bool) -> Iterator[Case]:
    for table in TABLES:
        path = folder / f"{'linear' if table == 'gemm' else table}.csv"
        for row in csv.DictReader(path.read_text().splitlines()):
            shape, group = row.pop("name"), row.pop("group", table)
            sizes = {column: int(text) for column, text in row.items() if text}
            for transposes in ("nn", "nt", "tn", "tt") if table == "gemm" else ("",):
                yield Case(table, group, shape, "f32", sizes, transposes)
            if group in ("dense", "causal", "decode") or (table == "linear" and bf16_linear):
                yield Case(table, group, shape, "bf16", sizes)


def write_inputs(case: Case, folder: Path) -> None:
    generator = np.random.default_rng(0)
    for index, shape in enumerate(case.input_shapes()):
        values = generator.standard_normal(shape, np.float32)
        if index > 0 and case.table != "attention":  # weights, scaled as in a trained layer
            values /= math.sqrt(shape[-1])
        np.save(folder / f"{index}.npy", to_bf16(values) if case.dtype == "bf16" else values)


def read_inputs(case: Case, folder: Path) -> list[Array]:
    paths = [folder / f"{index}.npy" for index in range(len(case.input_shapes()))]
    inputs = [aligned_copy(np.load(path, mmap_mode="r")) for path in paths]
    for index, transpose in enumerate(case.transposes):
        if transpose == "t":
            inputs[index] = inputs[index].T
    return inputs


def checked_rows(array: Array) -> Array:
    """Rows spread evenly from the first to the last, of every head and sequence."""
    rows = array.shape[-2]
    return array[..., np.linspace(0, rows - 1, min(rows, CHECKED_ROWS)).astype(int), :]


def softmax(x: Array) -> Array:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def attend(q: Array, k: Array, v: Array, bias: Array | float = 0.0) -> Array:
    grouped = q.reshape(*k.shape[:2], -1, *q.shape[2:])
    scores = grouped @ k[:, :, None].swapaxes(-1, -2) / math.sqrt(q.shape[-1]) + bias
    return np.reshape(softmax(scores) @ v[:, :, None], (*q.shape[:-1], -1))


def expected_rows(case: Case, folder: Path) -> Array:
    """The checked rows of the output, in f64."""
    first, *others = read_inputs(case, folder)
    x, rest = to_f64(checked_rows(first)), [to_f64(array) for array in others]
    if case.table == "softmax":
        return softmax(x)
    if case.table == "gemm":
        return np.asarray(x @ rest[0])
    if case.table == "linear":
        return np.asarray(x @ rest[0].T + rest[1])
    if case.table == "attention":
        return attend(x, rest[0], rest[1], checked_rows(case.additive_mask()))
    q, k, v = (
        (rows @ weight.T + bias).reshape(*rows.shape[:2], case["heads"], -1).swapaxes(1, 2)
        for rows, weight, bias in zip((x, first, first), rest[::2], rest[1::2])
    )
    return attend(q, k, v).swapaxes(1, 2).reshape(x.shape)
