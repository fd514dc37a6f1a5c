"""A run as Markdown, whose tables are padded so that they read on a terminal too."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from .cases import Case
from .goals import Standing, standings
from .libraries import EXACT, FAST, LIBRARIES
from .results import Entry, Row, Run

BEGIN, END = "<!-- begin results -->", "<!-- end results -->"
TIMES = "\N{MULTIPLICATION SIGN}"
Cells = dict[str, str]


def table(title: str, rows: Sequence[Cells]) -> Iterator[str]:
    """Leaves out empty columns, and everything if there are no rows."""
    if not rows:
        return
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    widths = {column: max(len(column), *(len(row[column]) for row in rows)) for column in columns}
    heading = {column: column for column in columns}
    rule = {column: "-" * width for column, width in widths.items()}
    lines = (
        "| " + " | ".join(row[column].ljust(widths[column]) for column in columns) + " |"
        for row in (heading, rule, *rows)
    )
    yield f"### {title}\n\n" + "\n".join(lines)


def milliseconds(entry: Entry | None) -> str:
    return f"{entry.seconds * 1e3:.4g}" if entry else ""


def speedup(ours: Entry | None, rival: Entry | None) -> str:
    return f"{rival.seconds / ours.seconds:.2f}{TIMES}" if ours and rival else ""


def error_of(entry: Entry | None) -> str:
    return f"{entry.error:.1e}" if entry else ""


def best_peer(row: Row, libraries: Sequence[str] = LIBRARIES) -> Entry | None:
    return next((e for e in row.timed() if e.is_peer and e.library in libraries), None)


def rate(run: Run, case: Case, entry: Entry | None) -> Cells:
    if entry is None:
        return {"rate": "", "of limit": ""}
    least, limit = run.limit(case)
    amount, unit = (case.flops(), "GFLOP/s") if limit == "FMA" else (case.bytes_moved(), "GB/s")
    return {
        "rate": f"{amount / entry.seconds / 1e9:.0f} {unit}",
        "of limit": f"{least / entry.seconds:.0%} {limit}",
    }


def main_cells(run: Run, row: Row) -> Cells:
    ours, peer = row.ours(EXACT), best_peer(row)
    return {
        "shape": row.case.name.partition("/")[2],
        "attnkit": milliseconds(ours),
        **{library: milliseconds(best_peer(row, [library])) for library in LIBRARIES[1:]},
        "ratio": speedup(ours, peer),
        "best peer": f"{peer.library} {peer.form}" if peer else "",
        **rate(run, row.case, ours),
        "error": error_of(ours),
        "peer's error": error_of(peer),
    }


def fast_cells(run: Run, row: Row) -> Cells:
    fast, pytorch = row.ours(FAST), best_peer(row, ["PyTorch"])
    return {
        "case": row.case.name,
        "ms": milliseconds(fast),
        "against exact": speedup(fast, row.ours(EXACT)),
        "against PyTorch": speedup(fast, pytorch),
        **rate(run, row.case, fast),
        "error": error_of(fast),
        "PyTorch's error": error_of(pytorch),
    }


def other_forms(run: Run) -> list[Cells]:
    """What was timed but is in no other table."""
    return [
        {
            "case": row.case.name,
            "form": f"{entry.library}, {entry.form}",
            "ms": milliseconds(entry),
            "attnkit exact, ms": milliseconds(row.ours(EXACT)),
        }
        for row in run.rows
        for entry in row.timed()
        if not entry.is_peer and entry.form not in (EXACT, FAST)
    ]


def goal_cells(standing: Standing) -> Cells:
    def shown(ratio: float) -> str:
        return f"{ratio:.2f}{TIMES}" if standing.goal.rival else f"{ratio:.0%}"

    name, worst = standing.worst
    return {
        "work": standing.goal.title,
        "mean": shown(standing.mean),
        "worst": f"{shown(worst)} {name.partition('/')[2]}",
        "goal": shown(standing.goal.target) if standing.goal.target else "",
        "met": {True: "yes", False: "no", None: ""}[standing.met],
    }


def sections(run: Run) -> Iterator[str]:
    versions = ", ".join(f"{library} {version}" for library, version in run.versions.items())
    yield (
        f"{run.cpu}; threads: {run.threads}; rounds: {run.rounds}. "
        f"FMA peak {run.fma_peak / 1e9:.0f} GFLOP/s, "
        f"read bandwidth {run.read_bandwidth / 1e9:.1f} GB/s.\n{versions}."
    )
    for name, rows in itertools.groupby(run.rows, lambda row: row.case.table):
        yield from table(f"`{name}`, in milliseconds", [main_cells(run, row) for row in rows])
    yield from table("Fast mode", [fast_cells(run, row) for row in run.rows if row.ours(FAST)])
    yield from table("Other forms", other_forms(run))
    untimed = [
        {"case": row.case.name, "form": f"{e.library} {e.form}", "why": " ".join(e.problem.split())}
        for row in run.rows
        for e in row.entries
        if e.problem
    ]
    yield from table("Not timed", untimed)
    yield from table("Summary", [goal_cells(standing) for standing in standings(run)])


def markdown(run: Run) -> str:
    return "\n\n".join(sections(run)) + "\n"


def update_page(page: Path, run: Run, chart: Path) -> None:
    """Replaces what stands between the page's two markers."""
    results = f"{BEGIN}\n![Speed against the fastest peer]({chart.name})\n\n{markdown(run)}{END}"
    text, count = re.subn(f"{BEGIN}.*{END}", lambda _: results, page.read_text(), flags=re.DOTALL)
    if count == 0:
        raise ValueError(f"{page} lacks the markers {BEGIN} and {END}")
    page.write_text(text)
