"""The ratios and their targets as a picture."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.measure import Ratio


def draw(ratios: list[Ratio], file: Path) -> None:
    matplotlib.rcParams.update({"font.size": 10, "svg.fonttype": "none"})
    figure = Figure(figsize=(8.5, 0.36 * len(ratios) + 1), layout="constrained")
    axes = figure.subplots()
    rows = range(len(ratios))
    met = [it.target is None or it.times >= it.target for it in ratios]
    axes.barh(
        rows, [it.times for it in ratios], color=["#2b7a9b" if ok else "#c8702a" for ok in met]
    )
    for row, ratio in zip(rows, ratios, strict=True):
        end = max(ratio.times, ratio.target or 0)
        axes.annotate(
            f"{ratio.times:.1f}x", (end, row), (6, 0), textcoords="offset points", va="center"
        )
    targets = [(it.target, row) for row, it in zip(rows, ratios, strict=True) if it.target]
    axes.scatter(*zip(*targets, strict=True), marker="|", s=300, color="black", label="target")
    axes.set_yticks(rows, [it.work for it in ratios])
    axes.set_xscale("log")
    axes.set_xlim(min(1, *(it.times / 2 for it in ratios)), max(it.times for it in ratios) * 2.5)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("Times better than the baseline")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    figure.savefig(file, dpi=110)
