"""A comparison: contenders that take turns, the medians of their runs, and what follows from those."""

import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import itemgetter

Columns = dict[str, list[float]]


@dataclass
class Finding:
    """A ratio, and the bound that accel means to keep."""

    text: str
    value: float
    at_least: float | None = None
    at_most: float | None = None

    def line(self) -> str:
        line = f"{self.text}: **{self.value:.2f}**"
        if self.at_least is not None:
            line += f" (target: at least {self.at_least:g}{'' if self.value >= self.at_least else ', MISSED'})"
        if self.at_most is not None:
            line += f" (target: at most {self.at_most:g}{'' if self.value <= self.at_most else ', MISSED'})"
        return line


@dataclass
class Table:
    """A contender makes one run, raises if its result is wrong, and returns a figure for each row.

    Rows that follow from each other need a `headline`. The medians of such rows would not add up, so the table shows
    each contender's one run whose figure in that row is the median."""

    title: str
    rows: list[str]
    contenders: dict[str, Callable[[], list[float]]]
    judge: Callable[[Columns], list[Finding]]
    charted: bool = False
    starts: int = 1
    headline: str | None = None
    runs: dict[str, list[list[float]]] = field(default_factory=dict)

    def measure(self, rounds: int) -> None:
        """Each turn starts with another contender, so none always follows the same one.

        A run is the best of `starts` turns. Whether a virtual machine's cores share a cache changes every few seconds,
        and changes some times threefold, so single starts would compare one contender's luck with another's."""
        names = list(self.contenders)
        self.runs = {name: [] for name in names}
        for run in range(rounds):
            print(f"{self.title}: run {run + 1} of {rounds}", file=sys.stderr, flush=True)
            figures: dict[str, list[list[float]]] = {name: [] for name in names}
            for turn in range(run * self.starts, (run + 1) * self.starts):
                first = turn % len(names)
                for name in names[first:] + names[:first]:
                    figures[name].append(self.contenders[name]())
            for name, starts in figures.items():
                self.runs[name].append([min(row) for row in zip(*starts, strict=True)])

    def medians(self) -> Columns:
        if self.headline:
            key = itemgetter(self.rows.index(self.headline))
            return {name: sorted(runs, key=key)[len(runs) // 2] for name, runs in self.runs.items()}
        return {name: [statistics.median(row) for row in zip(*runs, strict=True)] for name, runs in self.runs.items()}

    def markdown(self) -> str:
        medians = self.medians()
        cells = [[row, *(figure(column[i]) for column in medians.values())] for i, row in enumerate(self.rows)]
        lines = [["", *medians], ["---", *["---:"] * len(medians)], *cells]
        table = "\n".join("| " + " | ".join(line) + " |" for line in lines)
        findings = "".join(f"- {finding.line()}\n" for finding in self.judge(medians))
        note = f"Each column is one run: the one with the median of '{self.headline}'.\n\n" if self.headline else ""
        return f"### {self.title}\n\n{note}{table}\n\n{findings}"


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
