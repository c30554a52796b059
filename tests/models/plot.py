"""Draws how far each benchmark is from its target."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

# A count of zero is infinitely better than its target.
WIDEST = 16


def margins(by_name: dict[str, float], file: Path) -> None:
    figure = Figure(figsize=(7.5, 0.8 + 0.3 * len(by_name)), layout="constrained")
    axes = figure.subplots()
    shown = [min(margin, WIDEST) for margin in by_name.values()]
    colours = ["#2a7ab0" if margin >= 1 else "#d1722b" for margin in shown]
    bars = axes.barh(list(by_name), [margin - 1 for margin in shown], left=1, color=colours)
    labels = [f"over {WIDEST}" if margin == WIDEST else f"{margin:.2f}" for margin in shown]
    axes.bar_label(bars, labels, padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.set_xlim(min([0.5, *shown]) / 1.6, 2 * WIDEST)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("Times better than the target, on the emulated device")
    axes.invert_yaxis()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "npu"}):
        figure.savefig(file, metadata={"Date": None, "Creator": None})
