"""Runs commands under their limits and the run's deadline, with all of their output in one log."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from .summary import Outcome, StepReport, Verdict, end_of

SKIPPED_STATUS = 77


def stop(process: subprocess.Popen[bytes]) -> None:
    """The command may first say how far it came. Nothing that it started may go on using the GPU."""
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(2)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(2)


class Runner:
    def __init__(self, log: Path, deadline: float, slowness: float = 1) -> None:
        self.log, self.deadline, self.slowness = log, deadline, slowness
        self.steps: list[StepReport] = []

    def write(self, text: str) -> None:
        with self.log.open("a") as log:
            log.write(text)

    def has_time(self) -> bool:
        return time.monotonic() < self.deadline

    @contextlib.contextmanager
    def step(self, name: str) -> Iterator[None]:
        """A failure does not stop the other steps, because time on a GPU is dear."""
        report, start = StepReport(name), time.monotonic()
        self.steps.append(report)
        try:
            yield
        except KeyboardInterrupt:
            self.record(Outcome(name, Verdict.UNFINISHED, "interrupted"))
            self.deadline = 0
        except Exception as error:
            self.record(Outcome(name, Verdict.FAILED, repr(error)))
        report.seconds = time.monotonic() - start
        print(report.line(), flush=True)

    def record(self, outcome: Outcome) -> Outcome:
        self.steps[-1].outcomes.append(outcome)
        self.write(f"== {outcome.verdict.name} {self.steps[-1].name}, {outcome.name}. {outcome.note}\n")
        if outcome.verdict == Verdict.FAILED:
            print(f"{outcome.name}: {outcome.note}\n{end_of(outcome.output, 2500)}", end="", flush=True)
        return outcome

    def skip(self, name: str, why: str) -> None:
        self.record(Outcome(name, Verdict.SKIPPED, why))

    def figure(self, line: str) -> None:
        self.steps[-1].figures.append(line)
        self.write(f"{line}\n")

    def run(
        self,
        name: str,
        seconds: float,
        command: Sequence[object],
        env: dict[str, str],
        *,
        stdin: str = "",
        figures: str = "",
        unsupported: str = "",
    ) -> Outcome:
        """Lines that match `figures` go into the summary. Output that matches `unsupported` makes a failure a skip."""
        words, limit = list(map(str, command)), seconds * self.slowness
        left = self.deadline - time.monotonic()
        if left <= 0:
            return self.record(Outcome(name, Verdict.UNFINISHED, "no time was left"))
        self.write(f"== {self.steps[-1].name}, {name}: {shlex.join(words)}\n")
        with self.log.open("a+b") as log, tempfile.TemporaryFile("w+") as given:
            start = log.tell()
            given.write(stdin)
            given.seek(0)
            try:
                process = subprocess.Popen(words, env=env, stdin=given, stdout=log, stderr=log, start_new_session=True)
            except OSError as error:
                return self.record(Outcome(name, Verdict.FAILED, f"{Path(words[0]).name}: {error.strerror}"))
            try:
                status = process.wait(min(limit, left, 1e6))
            except subprocess.TimeoutExpired:
                status = None
            finally:
                stop(process)
            log.seek(start)
            output = log.read().decode(errors="replace")

        self.steps[-1].figures += [line for line in output.splitlines() if figures and re.search(figures, line)]
        notes = re.findall(r"^\d+ cases: .*", output, re.MULTILINE)
        if status == 0:
            verdict = Verdict.passed
        elif status == SKIPPED_STATUS and notes:  # With no count of cases, the program found no GPU.
            verdict = Verdict.SKIPPED
        elif unsupported and (found := re.search(unsupported, output)):
            verdict, notes = Verdict.SKIPPED, [found[0]]
        elif status is None and left < limit and not re.search("^FAILED", output, re.MULTILINE):
            verdict, notes = Verdict.UNFINISHED, ["time ran out", *notes]
        else:
            verdict = Verdict.FAILED
            notes.insert(0, f"stopped after {min(limit, left):.0f} s" if status is None else f"status {status}")
        return self.record(Outcome(name, verdict, ", ".join(notes), output))
