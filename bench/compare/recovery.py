"""What it costs to lose a rank, to be ready for that, and to save."""

import os
import random
import re
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from .programs import Failure, labelled, output
from .table import Columns, Finding, Table

PROGRAM = "build/bench/recovery"
WEIGHTS_IN_1_GB = 83_333_400  # With AdamW's two moments.


def in_folder(measure: Callable[[str], list[float]]) -> Callable[[], list[float]]:
    """Beside the results, since /tmp may be memory. The disk has time to finish with the last folder."""

    def run() -> list[float]:
        os.sync()
        with tempfile.TemporaryDirectory(dir="build") as folder:
            return measure(folder)

    return run


def restart(command: str, ranks: int, steps_made: Callable[[Path, str], int]) -> Callable[[], list[float]]:
    """Seconds from SIGKILL to a rank until a new step has been reported, and the reported steps that were lost."""

    def measure(folder: str) -> list[float]:
        log = Path(folder, "log")
        words = ["env", "ACCEL_BACKEND=shm", f"ACCEL_NPROC={ranks}", "ACCEL_RESTARTS=1", *shlex.split(command), folder]

        def await_steps(count: Callable[[], float]) -> int:
            deadline = time.monotonic() + 60
            while (made := steps_made(Path(folder), log.read_text())) <= count():
                if job.poll() is not None or time.monotonic() > deadline:
                    raise Failure(f"{command} made no progress:\n{log.read_text()}")
                time.sleep(0.005)
            return made

        def resumed() -> float:
            match = re.search(r"resuming after (\d+)", log.read_text())
            return int(match[1]) if match else float("inf")

        with log.open("w") as file, subprocess.Popen(words, stdout=file, stderr=file) as job:
            try:
                before = await_steps(lambda: 10)
                time.sleep(random.uniform(0, 0.1))
                children = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
                os.kill(int(random.choice(children)), signal.SIGKILL)
                start = time.monotonic()
                await_steps(resumed)
                return [time.monotonic() - start, max(0, before - resumed())]
            finally:
                job.kill()

    return in_folder(measure)


def logged_steps(folder: Path, _: str) -> int:
    log = folder / "log.jsonl"
    return log.read_text().count("\n") if log.exists() else 0


def printed_steps(_: Path, text: str) -> int:
    return max(map(int, re.findall(r"^step (\d+)\n", text, re.MULTILINE)), default=0)


def save(flags: str) -> Callable[[], list[float]]:
    command = f"ACCEL_NPROC=2 {PROGRAM} --weights {WEIGHTS_IN_1_GB} {flags} --directory"
    return in_folder(lambda folder: labelled(f"{command} {folder}", "memcpy", "pause", "disk")())


def dd(folder: str) -> list[float]:
    start = time.monotonic()
    output(f"dd if=/dev/zero of={folder}/file bs=4000000 count=250 conv=fsync")
    milliseconds = (time.monotonic() - start) * 1e3
    return [0, milliseconds, milliseconds]


def readiness(weights: int) -> Callable[[], list[float]]:
    command = f"ACCEL_NPROC=2 {PROGRAM} --what readiness --weights {weights} --directory"
    return in_folder(lambda folder: labelled(f"{command} {folder}", "ready", "plain")())


def recovery() -> list[Table]:
    def judge_restart(figures: Columns) -> list[Finding]:
        return [Finding(name, figures[name][0], at_most=most) for name, most in zip(figures, (1, 3), strict=True)]

    def judge_readiness(ms: Columns) -> list[Finding]:
        return [Finding(f"Cost at {name} (%)", 100 * (on / off - 1), at_most=2) for name, (on, off) in ms.items()]

    def judge_saves(ms: Columns) -> list[Finding]:
        return [
            finding
            for name in ("both", "both, sharded", "both, idle")
            for finding in (
                Finding(f"Pause of '{name}' over its memcpy", ms[name][1] / ms[name][0], at_most=1.5),
                Finding(f"Time to the disk of '{name}' over dd's", ms[name][2] / ms["dd"][2], at_most=1.3),
            )
        ]

    seq2seq = "build/examples/seq2seq --checkpoint-every 0 --epochs 50 --global-batch 64 --out"
    restarts = {
        "seq2seq on 2 ranks": restart(seq2seq, 2, logged_steps),
        "25M weights on 4 ranks": restart(f"{PROGRAM} --what train --directory", 4, printed_steps),
    }
    ready = {"1M weights": readiness(1_000_000), "25M weights": readiness(25_000_000)}
    both = "--background --by-rank"
    saves = {"dd": in_folder(dd), "default": save(""), "by rank": save("--by-rank"), "background": save("--background")}
    saves |= {"both": save(both), "both, sharded": save(f"{both} --sharded"), "both, idle": save(f"{both} --idle")}
    return [
        Table("A restart after a kill", ["seconds until a new step", "steps lost"], restarts, judge_restart),
        Table("A step with no passes, in ms", ["ready to save", "save_on_failure off"], ready, judge_readiness),
        Table("A checkpoint of 1 GB on 2 ranks, in ms", ["memcpy", "pause", "on disk after"], saves, judge_saves),
    ]
