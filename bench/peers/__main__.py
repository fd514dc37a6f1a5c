"""Times attnkit beside PyTorch, ONNX Runtime, oneDNN and OpenBLAS on the shape tables."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from .cases import TABLES, read_cases
from .chart import draw_chart
from .libraries import OURS
from .machine import bf16_hardware
from .race import run_cases
from .report import markdown, update_page
from .results import Run
from .workers import WorkerError

ROOT = Path(__file__).resolve().parents[2]
FILTERS = ("table", "group", "shape", "dtype")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"needs to be 1 or more, not {text}")
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("./dev peers", description=__doc__)
    add = parser.add_argument
    add("--threads", type=positive, default=len(os.sched_getaffinity(0)), help="default: all CPUs")
    add("--rounds", type=positive, default=5, help="turns for each contender (default: 5)")
    add("--table", nargs="+", choices=TABLES, help="only these tables")
    add("--group", nargs="+", choices=("dense", "causal", "window", "decode"), help="of attention")
    add("--shape", nargs="+", help="only the shapes with these names")
    add("--dtype", nargs="+", choices=("f32", "bf16"), help="only these types")
    add("--shapes", type=Path, default=ROOT / "bench/shapes", help="the folder of the four tables")
    add("--output", type=Path, default=ROOT / "build/peers", help="the folder for the results")
    add("--from-json", type=Path, help="report an earlier run, and time nothing")
    add("--update-docs", action="store_true", help="put a full run into docs/performance.md")
    return parser


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    filters = {name: wanted for name in FILTERS if (wanted := getattr(options, name))}
    every_case = list(read_cases(options.shapes, bf16_linear=bf16_hardware() == "amx"))
    cases = [c for c in every_case if all(getattr(c, key) in filters[key] for key in filters)]
    if not cases or not {case.shape for case in cases}.issuperset(options.shape or ()):
        names = ", ".join(dict.fromkeys(case.shape for case in every_case))
        parser.error(f"no case fits the filters, or one of the shapes; the shapes are {names}")
    if options.update_docs and filters:
        parser.error("--update-docs needs a full run, with no filters")

    options.output.mkdir(parents=True, exist_ok=True)
    if options.from_json:
        run = Run.from_json(options.from_json.read_text())
    else:
        run = run_cases(cases, options.threads, options.rounds)
    report = markdown(run)
    print(report, end="")
    (options.output / "peers.json").write_text(run.to_json())
    (options.output / "peers.md").write_text(report)
    draw_chart(run, options.output / "peers.png")
    print(f"wrote peers.json, peers.md and peers.png in {options.output}", file=sys.stderr)

    if any(entry.problem for row in run.rows for entry in row.entries if entry.library == OURS):
        print("peers: attnkit failed a check; see the table 'Not timed'", file=sys.stderr)
        return 1
    if options.update_docs:
        chart = ROOT / "docs/performance.png"
        update_page(ROOT / "docs/performance.md", run, chart)
        draw_chart(run, chart)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, ValueError, WorkerError) as error:
        print(f"peers: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
