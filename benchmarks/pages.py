"""Writes results into this folder's Markdown pages, and draws the chart from their tables."""

import re
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.comparison import ChartRow, rows_with_targets

_FOLDER = Path(__file__).parent


def write_table(name: str, table: str) -> None:
    """Replace the table that follows `<!-- name -->`, on whichever page has that mark."""
    marked = re.compile(rf"(<!-- {name} -->\n)(?:\|.*\n)*")
    for page in _FOLDER.glob("*.md"):
        text, count = marked.subn(lambda found: f"{found[1]}{table}\n", page.read_text())
        if count:
            page.write_text(text)


def draw_chart() -> None:
    """Draw one bar for each workload: the ratio that is lowest relative to its target."""
    rows = list(rows_with_targets((_FOLDER / "README.md").read_text()))
    workloads = dict.fromkeys(work for work, *_ in rows)
    worst = [
        min((row for row in rows if row.work == work), key=_relative_to_target)
        for work in workloads
    ]
    labels = [f"{work}: {rival}" for work, rival, *_ in worst]
    _, _, ratios, targets, _ = zip(*worst, strict=True)
    figure = Figure(figsize=(9, 1 + 0.22 * len(labels)), layout="constrained")
    axes = figure.subplots()
    colours = list(map(_colour, worst))
    bars = axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:g}x" for ratio in ratios], padding=3, fontsize=8)
    axes.scatter(targets, labels, marker="|", color="black", zorder=3)
    axes.set_xscale("log")
    axes.set_xticks([0.5, 1, 2, 5, 10, 20, 50], ["0.5x", "1x", "2x", "5x", "10x", "20x", "50x"])
    axes.set_title("A tick marks the target. Orange falls short, and grey is less accurate")
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(labelsize=8)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "woodlot"}):
        figure.savefig(_FOLDER / "performance.svg", metadata={"Date": None, "Creator": None})


def _relative_to_target(row: ChartRow) -> tuple[bool, float]:
    return row.counts, row.ratio / row.target


def _colour(row: ChartRow) -> str:
    if not row.counts:
        return "#9e9e9e"
    return "#2e7d32" if row.ratio >= row.target else "#ef8a00"
