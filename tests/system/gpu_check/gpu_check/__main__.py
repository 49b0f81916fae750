"""Builds the GPU path, and tests and times it on this machine's GPUs. docs/testing.md describes the steps."""

import argparse
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .machine import DICTIONARY, PACK, Gpu, Machine, find_gpus
from .runner import Runner
from .steps import STEPS, build
from .summary import Verdict, summary

DEPENDENCIES = Path(__file__).with_name("dependencies.sh")
NAMES = ["build", *STEPS]


def step_names(text: str) -> list[str]:
    if unknown := [name for name in text.split(",") if name not in NAMES]:
        raise argparse.ArgumentTypeError(f"there is no step '{unknown[0]}'. Choose from {', '.join(NAMES)}.")
    return text.split(",")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("./run gpu-check", description=__doc__)
    add = parser.add_argument
    add("--only", metavar="STEP[,STEP]", type=step_names, action="extend", help=f"of {', '.join(NAMES)}")
    add("--logs", metavar="FOLDER", type=Path, help="where the log and the summary go (logs/ in the build)")
    add("--built", metavar="FOLDER", type=Path, help="use the programs of this build instead of building in build-gpu/")
    add("--rehearse", action="store_true", help="run the steps on the simulated GPU, which says nothing about a GPU")
    add("--pack", action="store_true", help="on Debian or Ubuntu, gather into build-pack/ what a GPU machine lacks")
    options = parser.parse_args()
    if options.pack and (options.only or options.logs or options.built or options.rehearse):
        parser.error("--pack runs no step, and takes no other option")
    if options.built and "build" in (options.only or []):
        parser.error("--built leaves out the step 'build'")
    if options.built and not options.built.is_dir():
        parser.error(f"--built: there is no folder {options.built}")
    seconds = os.environ.get("ACCEL_GPU_CHECK_SECONDS", "" if options.rehearse else "580")
    if seconds and not seconds.isdecimal():
        parser.error(f"ACCEL_GPU_CHECK_SECONDS is '{seconds}'. Give a whole number.")
    options.seconds = int(seconds) if seconds else math.inf
    return options


def provide_dependencies(machine: Machine, builds: bool) -> None:
    if PACK.exists():
        machine.unpack()
    elif (builds or not DICTIONARY.exists()) and subprocess.run(DEPENDENCIES, check=False).returncode != 0:
        sys.exit("Without a network, run ./run gpu-check --pack elsewhere first, and bring build-pack/ along.")


def report(runner: Runner, machine: Machine) -> str:
    closing = [f"Log: {runner.log}"]
    if again := [step.name for step in runner.steps if step.verdict > Verdict.passed]:
        closing.append(f"To do: ./run gpu-check --only {','.join([n for n in again if n != 'build'] or again)}")
    if machine.rehearsal:
        closing.append("This was a rehearsal on the simulated GPU. Nothing ran on a GPU.")
    text = summary(machine.versions(), runner.steps, closing)
    runner.log.with_name("summary.txt").write_text(text)
    return text


def check(options: argparse.Namespace, scratch: Path) -> int:
    deadline = time.monotonic() + options.seconds
    chosen = [name for name in STEPS if not options.only or name in options.only]
    gpus = [Gpu("CUDA test double", 80, "none")] if options.rehearse else find_gpus()
    if chosen and not gpus:
        sys.exit("gpu-check needs an NVIDIA GPU, and nvidia-smi shows none. Nothing was checked.")
    machine = Machine(gpus, options.built or Path("build-gpu"), scratch, options.rehearse)
    logs = options.logs or machine.build / "logs"
    logs.mkdir(parents=True, exist_ok=True)
    runner = Runner(logs / "gpu-check.log", deadline, slowness=15 if options.rehearse else 1)
    runner.write(f"== ./run gpu-check {' '.join(sys.argv[1:])}, at {time.ctime()}\n")
    provide_dependencies(machine, builds=not options.built)

    if not options.built:
        needed = STEPS if "build" in (options.only or []) else chosen
        with runner.step("build"):
            build(runner, machine, [target for name in needed for target in STEPS[name].targets])
    for name in chosen:
        report(runner, machine)  # In case the machine goes away.
        with runner.step(name):
            STEPS[name].run(runner, machine)
    text = report(runner, machine)
    runner.write(text)
    print(text, end="", flush=True)
    return int(any(step.verdict > Verdict.passed for step in runner.steps))


def main() -> int:
    options = parse()
    if options.pack:
        return subprocess.run([DEPENDENCIES, PACK], check=False).returncode
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            return check(options, Path(scratch))
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"gpu-check: {error}")


sys.exit(main())
