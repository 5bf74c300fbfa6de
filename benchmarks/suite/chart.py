"""Draws a run's speed-ups as a bar chart."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.suite.peers import PEERS
from benchmarks.suite.results import SuiteRun

_COLOURS = {"arrays": "#2a6fb0", "loops": "#e0902f"}


def draw_chart(run: SuiteRun, path: Path) -> None:
    rows = sorted(run.rows, key=lambda row: row.speedup or 0)
    figure = Figure(figsize=(8, 1.4 + 0.26 * len(rows)), layout="constrained")
    axes = figure.subplots()
    unlabelled_styles = set(_COLOURS)
    for index, row in enumerate(rows):
        if not (row.speedup and (peer := row.fastest_peer)):
            axes.text(1, index, " no time", va="center", fontsize=8)
            continue
        label = f'"{row.style}" kernels' if row.style in unlabelled_styles else None
        unlabelled_styles.discard(row.style)
        # Bars start at parity, which is the origin of a logarithmic scale.
        axes.barh(index, row.speedup - 1, left=1, color=_COLOURS[row.style], label=label)
        text = f" {row.speedup:.2f} of {PEERS[peer].label}" + " (another run)" * (
            peer in row.reused
        )
        axes.text(max(1, row.speedup), index, text, va="center", fontsize=8)
    speedups = [1, *(row.speedup for row in rows if row.speedup)]
    axes.set_xscale("log", base=2)
    axes.set_xlim(min(speedups) / 1.2, max(speedups) * 4)
    axes.set_ylim(-0.7, len(rows) - 0.3)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(rows)), [row.name for row in rows])
    axes.set_xlabel(f'Speed-up over the fastest peer at "{run.size}", after {run.seconds:g} s')
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    if unlabelled_styles != set(_COLOURS):
        axes.legend(loc="lower right", frameon=False)
    # Text stays text and ids stay the same, so that a committed chart has small diffs.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tilewright"}):
        figure.savefig(path, metadata={"Date": None})
