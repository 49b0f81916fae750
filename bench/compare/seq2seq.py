"""The seq2seq example on CMUdict: against the same model in PyTorch, and its reproducible mode against its default."""

import json
import re
import shlex
import tempfile
from collections.abc import Callable
from pathlib import Path

from .programs import Failure, output, torchrun
from .table import Columns, Finding, Table

DICTIONARY = "/usr/share/pocketsphinx/model/en-us/cmudict-en-us.dict"
STEPS = 50
LEARNT = 2.5  # The loss starts near 3.9, and should be well below this by then.


def example(flags: str, *keys: str) -> Callable[[], list[float]]:
    """These values of metrics.json."""

    def run() -> list[float]:
        with tempfile.TemporaryDirectory() as folder:
            command = f"ACCEL_NPROC=2 build/examples/seq2seq --data {DICTIONARY} --max-steps {STEPS} {flags}"
            output(f"{command} --out {shlex.quote(folder)}")
            metrics = json.loads(Path(folder, "metrics.json").read_text())
        if metrics["final_loss"] is None or metrics["final_loss"] > LEARNT:
            raise Failure(f"{command} ended at a loss of {metrics['final_loss']}")
        return [metrics[key] for key in keys]

    return run


def pytorch() -> list[float]:
    text = output(torchrun(f"bench/peers/g2p_torch.py {DICTIONARY} --max-steps {STEPS}"))
    if not (speed := re.search(r"(\d+) samples/s", text)):
        raise Failure(f"g2p_torch.py did not print its speed:\n{text}")
    return [float(speed[1])]


def seq2seq() -> list[Table]:
    def judge(speeds: Columns) -> list[Finding]:
        return [Finding("Speed over PyTorch's", speeds["accel"][0] / speeds["PyTorch"][0], at_least=2)]

    contenders = {"accel": example("", "samples_per_s"), "PyTorch": pytorch}
    return [Table("Training seq2seq on 2 ranks", ["samples/s"], contenders, judge)]


def reproducible() -> list[Table]:
    sizes = {f"micro-batch {size}": f"--micro-batch {size}" for size in (32, 64, 128)}

    def judge(figures: Columns) -> list[Finding]:
        best = max(figures[name][0] for name in sizes)
        return [
            Finding("Reproducible speed over the best of the others", figures["reproducible"][0] / best, at_least=0.85),
            Finding("Peak memory of a rank by default, in MB", figures["micro-batch 32"][1], at_most=200),
        ]

    modes = {**sizes, "reproducible": "--reproducible --micro-batch 32"}
    contenders = {name: example(flags, "samples_per_s", "peak_memory_mb") for name, flags in modes.items()}
    return [Table("seq2seq's modes on 2 ranks", ["samples/s", "memory (MB)"], contenders, judge)]
