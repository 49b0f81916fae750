"""One run of the chaos test: seq2seq is struck at a random moment, and then resumed on a random rank count."""

import json
import os
import random
import re
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from support.processes import eventually, is_saving, kill_session, send, session_members, start_session

STEPS, EVERY = 12, 5
FLAGS = f"--reproducible --epochs 2 --max-steps {STEPS} --checkpoint-every {EVERY} --global-batch 8 --micro-batch 2"
FLAGS += " --dropout 0.1 --eval-batch 2"
RESULTS = {"model.safetensors", "predictions.tsv", "log.jsonl", "metrics.json", "loss.svg", "checkpoints"}
RANK_COUNTS = (1, 2, 3, 4, 8)
FAULTS = ("kill a rank", "kill the launcher", "freeze a rank", "stop")
PHASES = ("start-up", "training", "saving", "evaluation")
STOPPED = 75
FREEZE_TIMEOUT = 5  # Every other job's is longer than DEADLINE, so that it cannot end by timing out.
DEADLINE = 120


class Broken(Exception):
    """A promise was not kept. The arguments are which one, and how."""


def require(holds, promise, detail):
    if not holds:
        raise Broken(promise, detail)


@dataclass(frozen=True)
class Bench:
    """What all runs share."""

    program: Path
    data: Path
    unbroken: Path  # The results of a run that nothing struck.


class Job:
    """One start of the program, in a folder that holds nothing else."""

    def __init__(self, bench, folder, ranks, sharded=False, timeout=10 * DEADLINE, flags="", variables=None, under=()):
        """`flags` override the usual ones."""
        self.folder, self.out, self.ranks = folder, folder / "out", ranks
        self.output = tempfile.TemporaryFile("a+")
        words = f"{FLAGS} {flags} {'--sharded' * sharded}".split()
        self.process = start_session(
            [*under, bench.program, "--data", bench.data, "--out", self.out, *words],
            {"ACCEL_NPROC": ranks, "ACCEL_BACKEND": "shm", "ACCEL_TIMEOUT": timeout, "TMPDIR": folder}
            | (variables or {}),
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=self.output,
            stderr=self.output,
        )
        self.known_ranks = []

    def __enter__(self):
        return self

    def __exit__(self, _, error, __):
        kill_session(self.process.pid)
        self.process.wait()
        if isinstance(error, Broken):
            error.args = (error.args[0], f"{error.args[1]}\n{self.log()}")
        self.output.close()

    def log(self):
        return os.pread(self.output.fileno(), 1 << 20, 0).decode()

    def rank_processes(self):
        if len(self.known_ranks) < self.ranks:
            members = sorted(session_members(self.process.pid))
            self.known_ranks = [pid for pid in members if self.ranks == 1 or pid != self.process.pid]
        return self.known_ranks

    def logged_steps(self):
        log = self.out / "log.jsonl"
        return log.read_text().count("\n") if log.exists() else 0

    def saved_steps(self):
        return max((int(path.stem[5:]) for path in self.out.glob("checkpoints/step-*.safetensors")), default=0)

    def phase(self):
        if not (self.out / "log.jsonl").exists():
            return "start-up"
        if any(is_saving(pid, self.out / "checkpoints") for pid in self.rank_processes()):
            return "saving"
        return "evaluation" if self.saved_steps() == STEPS else "training"

    def wait_for(self, condition):
        """Or for the job's end."""
        met = eventually(lambda: self.process.poll() is not None or condition(), DEADLINE, pause=0.002)
        require(met, "hang", "the job made no progress")

    def end(self):
        """Its status, as a shell gives it."""
        self.wait_for(lambda: False)
        require(eventually(lambda: not session_members(self.process.pid), DEADLINE), "leftover", "a process is left")
        files = {str(path.relative_to(self.folder)) for path in self.folder.rglob("*")}
        files -= {"out", *(f"out/{name}" for name in RESULTS)}
        if self.process.returncode not in (0, STOPPED):  # A kill just before the rename. The next run removes it.
            files = {name for name in files if not name.startswith("out/checkpoints/checkpoint.partial.")}
        strays = [name for name in files if not re.fullmatch(r"out/checkpoints/step-\d+\.safetensors", name)]
        require(not strays, "leftover", f"files are left: {strays}")
        return self.process.returncode if self.process.returncode >= 0 else 128 - self.process.returncode

    def check_results(self, bench, last_step):
        steps = [json.loads(line)["step"] for line in (self.out / "log.jsonl").read_text().splitlines()]
        require(steps == list(range(1, last_step + 1)), "resume", f"the log has the steps {steps}")
        for name in ("model.safetensors", "predictions.tsv"):
            require((self.out / name).read_bytes() == (bench.unbroken / name).read_bytes(), "bits", f"{name} differs")


@dataclass
class Plan:
    fault: str
    phase: str
    ranks: int
    resume_ranks: int
    sharded: tuple[bool, bool]
    number: signal.Signals
    target: str  # Of a stop.
    victim: float  # Which rank, from 0 to 1.
    step: int
    delay: float

    @classmethod
    def draw(cls, seed, index):
        """Any 16 runs in a row have every fault in every phase."""
        rng = random.Random(f"{seed}/{index}")
        fault, phase = FAULTS[index % 4], PHASES[(index + index // 4) % 4]
        stop = rng.choice([signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
        return cls(
            fault,
            phase,
            ranks=rng.choice(RANK_COUNTS if fault in ("kill a rank", "stop") else RANK_COUNTS[1:]),
            resume_ranks=rng.choice(RANK_COUNTS),
            sharded=(rng.random() < 0.3, rng.random() < 0.3),
            number={"freeze a rank": signal.SIGSTOP, "stop": stop}.get(fault, signal.SIGKILL),
            target={"kill the launcher": "launcher", "stop": rng.choice(["launcher", "rank", "all"])}.get(
                fault, "rank"
            ),
            victim=rng.random(),
            step=rng.randrange(STEPS - 2),
            delay=rng.uniform(0, 0.04),
        )

    def __str__(self):
        return f"{self.number.name} to {self.target} in {self.phase}, {self.ranks} -> {self.resume_ranks} ranks"


def strike(job, plan, delay):
    """Says whether the signal went in the phase that was planned."""
    job.wait_for(job.rank_processes)
    if plan.phase in ("training", "saving"):
        job.wait_for(lambda: job.logged_steps() >= plan.step)
    job.wait_for(lambda: job.phase() == plan.phase or plan.phase == "start-up")
    time.sleep(delay)
    ranks = job.rank_processes()
    if job.process.poll() is not None or job.phase() != plan.phase or not ranks:
        return False
    pids = {"rank": ranks[int(plan.victim * len(ranks))], "launcher": job.process.pid, "all": -job.process.pid}
    return send(pids[plan.target], plan.number)


def check_ending(job, plan, status):
    saved, logged, log = job.saved_steps(), job.logged_steps(), job.log()
    if plan.fault == "stop":
        # Outside the life of Checkpoints a signal has its default effect, and no step is unsaved.
        orderly = status == STOPPED and f"stopped by a signal after {saved} step" in log
        require(orderly or (status == 128 + plan.number and saved in (0, STEPS)), "report", f"status {status}")
        require(logged == saved, "resume", f"{logged} steps were made, and {saved} saved")
        return
    require(saved >= (logged - 1) // EVERY * EVERY, "resume", f"{logged} steps were made, and only {saved} saved")
    if plan.fault == "freeze a rank":
        named = re.search("not respond|did not join|did not answer|is frozen", log)
        require(status == 1 and named, "report", f"status {status}")
    else:
        named = plan.target == "launcher" or plan.ranks == 1 or "was killed by signal 9" in log
        require(status == 128 + signal.SIGKILL and named, "report", f"status {status}")


def check_resume(bench, folder, plan, saved):
    with Job(bench, folder, plan.resume_ranks, plan.sharded[1]) as job:
        require(job.end() == 0, "resume", "the same command failed")
        resumed_from = json.loads((job.out / "metrics.json").read_text())["resumed_from"]
        require(resumed_from == saved, "resume", f"it resumed from step {resumed_from}, not {saved}")
        job.check_results(bench, STEPS)


def run(bench, plan):
    """Returns the step that the job resumed from, and the seconds from the fault until its last process had gone.

    A fault that misses its phase, or comes too late to matter, does not count: the run is made again with less delay.
    """
    for attempt in range(20):
        with tempfile.TemporaryDirectory(prefix="accel-chaos-") as name:
            folder = Path(name).resolve()
            timeout = {"timeout": FREEZE_TIMEOUT} if plan.fault == "freeze a rank" else {}
            with Job(bench, folder, plan.ranks, plan.sharded[0], **timeout) as job:
                if not strike(job, plan, plan.delay / 2**attempt):
                    require(job.process.poll() in (None, 0), "report", "the job failed before it was struck")
                    continue
                struck = time.monotonic()
                status = job.end()
                seconds = time.monotonic() - struck
                if status == 0 and (job.out / "metrics.json").exists() and plan.phase == "evaluation":
                    continue
                check_ending(job, plan, status)
                saved = job.saved_steps()
            check_resume(bench, folder, plan, saved)
            return saved, seconds
    raise Broken("aim", "the fault missed its phase 20 times")
