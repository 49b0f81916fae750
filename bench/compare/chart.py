"""A panel for each table: lines over the sizes of a sweep, or else bars of a step and what is added in it.

`python -m bench.compare.chart` redraws docs/performance.svg from the tables of docs/performance.md."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from .table import Columns, figure

Panel = tuple[str, list[str], Columns]  # A table's title, rows and figures.

# A library has the same colour in every panel.
COLOURS = {
    "accel": "#0072b2",
    "accel -R 1": "#0072b2",
    "accel, sharded": "#0072b2",
    "Open MPI 4": "#e69f00",
    "Open MPI 5": "#d55e00",
    "MPICH 5": "#999999",
    "Intel MPI": "#cc79a7",
    "PyTorch DDP": "#009e73",
    "PyTorch ZeRO": "#009e73",
}
BYTES = {"B": 1, "KiB": 2**10, "MiB": 2**20}
PALE = 0.3

# The headings of docs/performance.md whose first tables are drawn, and the panels' titles.
MANUAL = {
    "Allreduce on one host": "Float allreduce on 2 CPU ranks of one host",
    "Allreduce between hosts": "Float allreduce on 2 simulated CPU hosts, over TCP",
    "A training step": "A step of 25M parameters on 2 CPU ranks",
}


def lines(axes: Axes, rows: list[str], columns: Columns) -> None:
    sizes = [int(count) * BYTES[unit] for count, unit in map(str.split, rows)]
    for name, times in columns.items():
        style, label = ("o--", "accel, on its own buffers") if name == "accel -R 1" else ("o-", name)
        axes.loglog(sizes, times, style, markersize=3, linewidth=1.2, color=COLOURS[name], label=label)
    axes.set_xticks([8, 2**10, 2**15, 2**20, 2**25], ["8 B", "1 KiB", "32 KiB", "1 MiB", "32 MiB"])
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.minorticks_off()
    axes.set(xlabel="size of the buffer (log scale)", ylabel="time in µs (log scale; lower is better)")
    axes.grid(axis="y", color="#eeeeee")
    axes.legend(frameon=False, loc="upper left")


def bars(axes: Axes, rows: list[str], columns: Columns) -> None:
    labels = [name.replace(" ", "\n") for name in columns]
    for row, alpha in (("whole step", PALE), ("added", 1.0)):
        heights = [column[rows.index(row)] for column in columns.values()]
        drawn = axes.bar(labels, heights, color=[COLOURS[name] for name in columns], alpha=alpha, width=0.6)
        axes.bar_label(drawn, [figure(height) for height in heights])
    axes.margins(y=0.3)
    axes.set_ylabel("time in ms (lower is better)")
    parts = {"the whole step": PALE, "of that, data parallelism and AdamW": 1.0}
    keys = [Patch(facecolor="#444444", alpha=alpha, label=label) for label, alpha in parts.items()]
    axes.legend(handles=keys, frameon=False, loc="upper left")


def draw(panels: list[Panel], path: Path) -> None:
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "accel", "font.size": 9}):
        chart = Figure(figsize=(4.2 * len(panels), 3.6), layout="constrained")
        for axes, (title, rows, columns) in zip(chart.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
            axes.set_title(title, fontsize=9)
            axes.spines[["top", "right"]].set_visible(False)
            (lines if rows[0].endswith(" B") else bars)(axes, rows, columns)
        chart.savefig(path, metadata={"Date": None, "Creator": None})


def first_table(page: str, heading: str) -> tuple[list[str], Columns]:
    """Without the ratios: their columns are no contender's, and their rows have empty cells."""
    table = page.split(f"\n## {heading}\n")[1].split("\n\n|")[1].split("\n\n")[0].replace("`", "")
    names, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines())
    rows = [row for row in rows if all(row)]
    columns = {
        name: [float(row[i].replace(",", "")) for row in rows] for i, name in enumerate(names) if name in COLOURS
    }
    return [row[0] for row in rows], columns


if __name__ == "__main__":
    text = Path("docs/performance.md").read_text(encoding="utf-8")
    draw([(title, *first_table(text, heading)) for heading, title in MANUAL.items()], Path("docs/performance.svg"))
