"""What a run found, in a text that is short enough to survive a terminal's or a job runner's limit."""

import re
from dataclasses import dataclass, field
from enum import IntEnum

LIMIT = 4000
LONGEST_LINE = 240
NOISE = re.compile(r"\s*$|=+$|\[\d+/\d+\] |\[doctest\] |SKIPPED |ninja: |accel: (warning|resuming)|-- |\S*/c\+\+ |: &&")


class Verdict(IntEnum):
    """A step has the highest of its commands'."""

    SKIPPED = 0
    passed = 1
    UNFINISHED = 2
    FAILED = 3


@dataclass
class Outcome:
    name: str
    verdict: Verdict
    note: str = ""
    output: str = ""

    def __bool__(self) -> bool:
        return self.verdict == Verdict.passed


@dataclass
class StepReport:
    name: str
    seconds: float = 0
    outcomes: list[Outcome] = field(default_factory=list)
    figures: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        return max((outcome.verdict for outcome in self.outcomes), default=Verdict.UNFINISHED)

    def line(self) -> str:
        """Commands that ended alike share one note."""
        names: dict[str, list[str]] = {}
        for outcome in filter(lambda outcome: outcome.note, self.outcomes):
            verdict = "" if outcome.verdict == self.verdict else f"{outcome.verdict.name}, "
            names.setdefault(verdict + outcome.note, []).append(outcome.name)
        notes = [note if len(self.outcomes) == 1 else f"{', '.join(some)}: {note}" for note, some in names.items()]
        return shortened("; ".join([f"{self.verdict.name} {self.name} ({self.seconds:.0f} s)", *notes]), LONGEST_LINE)


def shortened(line: str, room: int) -> str:
    """A long line says where at its start, and what at its end."""
    return line if len(line) <= room else f"{line[: (room - 3) // 2]}...{line[len(line) - (room - 3) // 2 :]}"


def end_of(output: str, room: int) -> str:
    """The last lines that tell something, within `room` characters."""
    lines = [line for line in output.splitlines() if not NOISE.match(line)]
    errors = [index for index, line in enumerate(lines) if re.search(r"\berror( #\S+)?: ", line)]
    if errors:  # After a compiler's error come notes, and then the warnings of other files.
        del lines[errors[-1] + 3 :]
    text = ""
    for line in reversed(lines):
        line = f"  | {shortened(line.strip(), max(min(room, LONGEST_LINE) - 5, 9))}\n"
        if len(text) + len(line) > room:
            break
        text = line + text
    return text


def summary(versions: list[str], steps: list[StepReport], closing: list[str]) -> str:
    """Verdicts come first in the claim on the room, then the ends of failed steps, and then figures."""
    head = "".join(f"{shortened(line, LONGEST_LINE)}\n" for line in ["== Summary", *versions])
    foot = "".join(f"{shortened(line, LONGEST_LINE)}\n" for line in closing)
    lines = [step.line() for step in steps]
    longest = LONGEST_LINE
    while sum(min(len(line), longest) + 1 for line in lines) > LIMIT // 3:
        longest -= 1
    lines = [f"{shortened(line, longest)}\n" for line in lines]

    figures = [f"{shortened(line, LONGEST_LINE)}\n" for step in steps for line in step.figures]
    room = LIMIT - len(head) - len(foot) - sum(map(len, lines))
    failures = [
        next((o.output for o in step.outcomes if o.verdict == Verdict.FAILED and o.output), "") for step in steps
    ]
    count = max(1, sum(map(bool, failures)))
    cut = "(the log has more figures)\n"
    share = min(max(400, (room - sum(map(len, figures))) // count), (room - len(cut)) // count, 1500)
    verdicts = "".join(line + end_of(output, share) for line, output in zip(lines, failures, strict=True))

    room = LIMIT - len(head) - len(verdicts) - len(foot)
    if sum(map(len, figures)) > room:
        while sum(map(len, figures)) + len(cut) > room:
            figures.pop()
        figures.append(cut)
    return head + "".join(figures) + verdicts + foot
