"""What a run found, as it is kept in JSON."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field

from .cases import Case
from .libraries import FOLDED, OURS


@dataclass
class Entry:
    """One form of one library on one case."""

    library: str
    form: str
    error: float | None = None  # relative L2, against f64
    problem: str = ""  # why it was not timed
    turns: list[float] = field(default_factory=list)  # the shortest call of each, in seconds

    @property
    def seconds(self) -> float:
        return min(self.turns)

    @property
    def is_peer(self) -> bool:
        """Another library, given the problem as the table states it."""
        return self.library != OURS and self.form != FOLDED


@dataclass
class Row:
    case: Case
    entries: list[Entry]
    read_bandwidth: float = 0  # the best between this row's own turns, if it was measured

    def timed(self) -> list[Entry]:
        """Fastest first."""
        return sorted((entry for entry in self.entries if entry.turns), key=lambda e: e.seconds)

    def ours(self, form: str) -> Entry | None:
        return next((e for e in self.timed() if (e.library, e.form) == (OURS, form)), None)


@dataclass
class Run:
    cpu: str
    bf16_hardware: str
    threads: int
    rounds: int
    versions: dict[str, str]
    fma_peak: float = 0  # FLOP/s
    read_bandwidth: float = 0  # bytes a second
    rows: list[Row] = field(default_factory=list)

    def limit(self, case: Case) -> tuple[float, str]:
        """The least time that the machine's limits allow, and which of them sets it."""
        return max(
            (case.flops() / self.fma_peak, "FMA"),
            (case.bytes_moved() / self.read_bandwidth, "read"),
        )

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1)

    @staticmethod
    def from_json(text: str) -> Run:
        fields = json.loads(text)
        rows = [
            Row(Case(**row.pop("case")), [Entry(**entry) for entry in row.pop("entries")], **row)
            for row in fields.pop("rows")
        ]
        return Run(**fields, rows=rows)
