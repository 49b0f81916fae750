"""Runs the benchmark that PROGRAM names."""

import os
import subprocess

ON_GPUS = os.environ.get("ACCEL_BACKEND") == "nccl"


def run(flags, *more, name=None):
    program = os.environ["PROGRAM"]
    command = [name or program, *flags.split(), *more]
    return subprocess.run(command, executable=program, capture_output=True, text=True, timeout=300)


def output(flags, *more, name=None):
    result = run(flags, *more, name=name)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
