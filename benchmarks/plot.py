"""The comparison as a picture: one panel for each figure, on a linear scale from zero."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from .report import Figures, Row

COLOURS = ["#8c8c8c", "#c4c4c4", "#e8710a"]


def plot(rows: Sequence[Row], hubs: Mapping[str, Figures], setting: str, path: Path) -> None:
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    figure.suptitle(f"{setting} Shorter is better.", fontsize=11)
    figure.get_layout_engine().set(hspace=0.12, h_pad=0.1)
    for axes, (label, name, show) in zip(figure.subplots(2, 3).flat, rows, strict=True):
        values = [figures[name] for figures in hubs.values()]
        bars = axes.barh(list(hubs), values, color=COLOURS)
        axes.bar_label(bars, [show(value) for value in values], padding=4)
        axes.set_title(label.replace("`", ""), loc="left", fontsize=11, fontweight="bold")
        axes.set(xlim=(0, 1.3 * max(values) or 1), xticks=[])
        axes.invert_yaxis()
        axes.tick_params(left=False)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=110)
