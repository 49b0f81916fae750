"""Runs the benchmark that PROGRAM names."""

import os
import subprocess

ON_GPUS = os.environ.get("ACCEL_BACKEND") == "nccl"


def run(flags, *more, name=None, **variables):
    program = os.environ["PROGRAM"]
    command = [name or program, *flags.split(), *more]
    env = os.environ | {key: str(value) for key, value in variables.items()}
    return subprocess.run(command, executable=program, env=env, capture_output=True, text=True, timeout=300)


def output(flags, *more, **options):
    result = run(flags, *more, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
