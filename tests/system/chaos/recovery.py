"""Strikes seq2seq again and again under ACCEL_RESTARTS, and checks that each job ends by itself with the unbroken bits.

On Gloo the three hosts are network namespaces with no route out. The seed fixes each run's faults and settings.
"""

import argparse
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from chaos import PROMISES, write_data
from support.network import Network
from support.processes import eventually, is_saving, send, session_members
from trial import DEADLINE, Bench, Broken, Job, require

STEPS = {"shm": 64, "gloo": 64, "double": 16}  # The double runs kernels slowly.
FAULTS = ("a kill", "two kills at once", "a freeze", "a kill in a save", "a kill in recovery")
HOST_FAULTS = ("a host cut off", "a host killed")
PROGRAMS = {"double": "build/tests/seq2seq_on_double"}


def flags_for(backend):
    return f"--epochs 8 --max-steps {STEPS[backend]}"


class Run:
    """One job, with a launcher for each host."""

    def __init__(self, bench, folder, backend, rng, stack):
        self.bench, self.folder, self.rng, self.stack = bench, folder, rng, stack
        self.faults = [rng.choice(FAULTS + HOST_FAULTS * 2 * (backend == "gloo")) for _ in range(3)]
        self.every = 4 if "a kill in a save" in self.faults else rng.choice([0, 0, 7])
        self.sharded = self.every > 0 and rng.random() < 0.3
        self.steps = STEPS[backend]
        self.flags = f"{flags_for(backend)} --checkpoint-every {self.every}"
        self.flags += " --background-saves" * (rng.random() < 0.4)
        self.ranks = rng.choice({"shm": (2, 3, 4, 8), "gloo": (1, 2), "double": (2, 3)}[backend])
        self.timeout = 4 if {"a freeze", "a host cut off"} & set(self.faults) else 10 * DEADLINE
        self.variables = {"ACCEL_RESTARTS": 20, "ACCEL_BACKEND": backend.replace("double", "nccl")}
        self.variables |= {"CUDA_DOUBLE_GPUS": self.ranks, "CUDA_DOUBLE_LAG_MS": 2}
        self.network = stack.enter_context(Network(3)) if backend == "gloo" else None
        self.past_logs = ""
        self.jobs = [self.start(host) for host in range(3 if self.network else 1)]

    def __str__(self):
        return f"{len(self.jobs)} x {self.ranks} ranks, {'sharded, ' * self.sharded}{self.flags}: {self.faults}"

    def start(self, host):
        variables, under = self.variables, ()
        if self.network:
            variables = variables | {"NNODES": 3, "NODE_RANK": host, "MASTER_ADDR": self.network.address(0)}
            variables |= {"ACCEL_MIN_RANKS": 2 * self.ranks, "ACCEL_RESTART_WAIT": 2}
            under = self.network.enter(host)
        job = Job(self.bench, self.folder, self.ranks, self.sharded, self.timeout, self.flags, variables, under)
        return self.stack.enter_context(job)

    def processes(self):
        """The ranks, on all hosts."""
        return [pid for job in self.jobs for pid in session_members(job.process.pid) if pid != job.process.pid]

    def log(self):
        return self.past_logs + "".join(job.log() for job in self.jobs)

    def resumes(self):
        return [int(steps) for steps in re.findall(r"resuming after (\d+)", self.log())]

    def wait_for(self, condition, seconds=DEADLINE):
        """Says false if the job has ended first."""
        has_ended = lambda: all(job.process.poll() is not None for job in self.jobs)  # noqa: E731
        require(eventually(lambda: has_ended() or condition(), seconds, pause=0.002), "hang", "no progress")
        return not has_ended()

    def kill(self, count=1, number=signal.SIGKILL):
        ranks = self.processes()
        return any([send(pid, number) for pid in self.rng.sample(ranks, min(count, len(ranks)))])  # noqa: C419

    def strike(self, fault):
        """Says whether it landed."""
        if fault in HOST_FAULTS:
            return self.strike_host(fault)
        if fault == "a kill in a save":
            folder = self.folder / "out/checkpoints"
            ranks = self.processes()
            self.wait_for(lambda: any(is_saving(pid, folder) for pid in ranks))
        if fault == "a kill in recovery":  # The second falls among the survivors' save, the new start and its resume.
            self.kill()
            time.sleep(self.rng.uniform(0.01, 0.4) * self.rng.random())
            return bool(eventually(self.kill, 1))
        return self.kill(2 if fault == "two kills at once" else 1, signal.SIGSTOP if fault == "a freeze" else 9)

    def strike_host(self, fault):
        """It comes back at once, or when the others have gone on without it."""
        host, stays_away = self.rng.randrange(3), self.rng.random() < 0.6
        shrinks, resumes = self.log().count("goes on with only"), len(self.resumes())
        if fault == "a host cut off":
            self.network.set_link(host, "down")
        elif not send(self.jobs[host].process.pid, signal.SIGKILL):
            return False
        if stays_away and not self.wait_for(lambda: self.log().count("goes on with only") > shrinks):
            return False
        if fault == "a host cut off":
            self.wait_for(lambda: stays_away or "respond" in self.log()[-2000:] or len(self.resumes()) > resumes)
            self.network.set_link(host, "up")
        else:
            self.past_logs += self.jobs[host].log()
            self.jobs[host] = self.start(host)
        self.wait_for(lambda: len(self.processes()) == 3 * self.ranks)
        return True

    def play(self):
        """Returns the faults that landed and made the job start again."""
        landed = []
        # Hosts return early enough to find the job still there.
        last = self.steps // 2 if self.network else self.steps
        for fault, step in zip(self.faults, sorted(self.rng.sample(range(1, last, 3), 3)), strict=True):
            due = max(step, max(self.resumes(), default=0) + 1)  # A job gives up when restarts get it no further.
            if not self.wait_for(lambda due=due: self.jobs[0].logged_steps() >= due):
                break
            time.sleep(self.rng.uniform(0, 0.02))
            logged, resumes = self.jobs[0].logged_steps(), len(self.resumes())
            if not self.strike(fault) or not self.wait_for(lambda count=resumes: len(self.resumes()) > count):
                continue
            landed.append(fault)
            if fault in ("a kill", "a freeze") and not self.sharded:  # The log is two steps behind.
                require(max(self.resumes()) >= logged, "resume", f"{logged} steps were logged, and then lost")
            time.sleep(0.05)  # The new attempt cuts the log back to where it has resumed.
        return landed

    def check(self):
        self.wait_for(lambda: False)
        statuses = [job.end() for job in self.jobs]
        require(not any(statuses), "report", f"the launchers ended with {statuses}")
        self.jobs[0].check_results(self.bench, self.steps)


def attempt(bench, backend, seed):
    with tempfile.TemporaryDirectory(prefix="accel-chaos-") as name:
        run = None
        try:
            with ExitStack() as stack:
                run = Run(bench, Path(name).resolve(), backend, random.Random(seed), stack)
                landed = run.play()
                run.check()
                return str(run), landed
        except Broken as broken:
            return str(run), broken


def main():
    parser = argparse.ArgumentParser(prog="./run chaos", description=__doc__)
    parser.add_argument("--faults", type=int, required=True, help="go on until so many have landed")
    parser.add_argument("--backend", choices=("shm", "gloo", "double"), default="shm")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.add_argument("--first", type=int, default=0, help="the number of the first run, to repeat one")
    parser.add_argument("--jobs", type=int, default=2 * len(os.sched_getaffinity(0)), help="runs at once")
    options = parser.parse_args()
    if options.faults < 1 or options.jobs < 1:
        parser.error("--faults and --jobs must be at least 1")
    if options.backend == "gloo" and os.getpid() != 1:
        inside = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
        return subprocess.call([*inside, sys.executable, "-B", *sys.argv])

    landed, broken, index = Counter(), Counter(), options.first
    with tempfile.TemporaryDirectory(prefix="accel-chaos-") as name, ProcessPoolExecutor(options.jobs) as pool:
        folder = Path(name, "unbroken")
        folder.mkdir()
        program = Path(PROGRAMS.get(options.backend, "build/examples/seq2seq")).resolve()
        bench = Bench(program, Path(name, "words.tsv"), folder / "out")
        write_data(bench.data)
        on_gpu = {"ACCEL_BACKEND": "nccl", "CUDA_DOUBLE_GPUS": 1} if options.backend == "double" else {}
        with Job(bench, folder, ranks=1, flags=flags_for(options.backend), variables=on_gpu) as job:
            require(job.end() == 0, "report", "the unbroken run failed")
        while (missing := options.faults - landed.total()) > 0 and not broken:
            seeds = [f"{options.seed}/{number}" for number in range(index, index + (missing + 2) // 3)]
            for run, result in pool.map(partial(attempt, bench, options.backend), seeds):
                is_broken = isinstance(result, Broken)
                print(f"run {index}: {run}: {f'FAILED: {result.args[1]}' if is_broken else 'passed'}", flush=True)
                broken.update(result.args[:1]) if is_broken else landed.update(result)
                index += 1
    print(f"\n{landed.total()} faults in {index - options.first} runs:", dict(sorted(landed.items())))
    print(", ".join(f"{broken[promise]} {noun}" for promise, noun in PROMISES.items() if promise != "aim"))
    return 1 if broken else 0


if __name__ == "__main__":
    sys.exit(main())
