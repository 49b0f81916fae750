"""A panel for each table: lines over the sizes of a sweep, or else bars of a step and what is added in it."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from .table import Table, figure

OWN_COLOURS = ["#0072b2", "#56b4e9"]
PEER_COLOURS = ["#d55e00", "#e69f00", "#999999", "#cc79a7"]


def colours(names: list[str]) -> list[str]:
    own, peers = iter(OWN_COLOURS), iter(PEER_COLOURS)
    return [next(own if name.startswith("accel") else peers) for name in names]


def draw(tables: list[Table], path: Path) -> None:
    is_sweep = [table.rows[0].endswith(" B") for table in tables]
    widths = [4.6 if sweep else 3.6 for sweep in is_sweep]
    chart = Figure(figsize=(sum(widths), 3.6), layout="constrained")
    panels = chart.subplots(1, len(tables), width_ratios=widths, squeeze=False)[0]
    for panel, table, sweep in zip(panels, tables, is_sweep, strict=True):
        medians = table.medians()
        names = list(medians)
        panel.set_title(table.title, fontsize=9)
        panel.tick_params(labelsize=8)
        panel.spines[["top", "right"]].set_visible(False)
        if sweep:
            for name, colour in zip(names, colours(names), strict=True):
                panel.semilogy(table.rows, medians[name], marker="o", markersize=4, color=colour, label=name)
            panel.grid(axis="y", color="#eeeeee")
        else:
            labels = [name.replace(" ", "\n") for name in names]
            for row, alpha in (("whole", 0.3), ("added", 1.0)):
                heights = [column[table.rows.index(row)] for column in medians.values()]
                bars = panel.bar(labels, heights, color=colours(names), alpha=alpha, width=0.6, label=row)
                panel.bar_label(bars, [figure(height) for height in heights], fontsize=8)
        panel.legend(frameon=False, fontsize=8, loc="upper left")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "accel"}):
        chart.savefig(path, metadata={"Date": None, "Creator": None})
