"""Each group's speed against the fastest peer: a bar for the mean and a dot for each shape."""

from __future__ import annotations

from pathlib import Path

from matplotlib.figure import Figure

from .goals import is_peer, standings
from .report import TIMES
from .results import Run


def draw_chart(run: Run, path: Path) -> None:
    shown = [standing for standing in standings(run) if standing.goal.rival is is_peer]
    figure = Figure(figsize=(8, 1.4 + 0.38 * len(shown)), dpi=130, layout="constrained")
    axes = figure.subplots()
    for place, standing in enumerate(shown):
        ratios = list(standing.ratios.values())
        axes.barh(place, standing.mean, height=0.62, color="#8fb8de")
        axes.scatter(ratios, [place] * len(ratios), s=10, color="#1b3a57", zorder=3)
        axes.annotate(
            f"{standing.mean:.2f}{TIMES}",
            (1, place),
            xycoords=("axes fraction", "data"),
            xytext=(4, -3),
            textcoords="offset points",
            fontweight="bold",
        )
    axes.axvline(1, color="#b03a2e", linewidth=1)
    axes.set_yticks(range(len(shown)), [standing.goal.title for standing in shown])
    axes.invert_yaxis()
    axes.set_xlabel("speed against the fastest peer (bar: geometric mean; dot: one shape)")
    axes.set_title(f"{run.cpu}, threads: {run.threads}; f32 unless marked", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)
