"""The t5 example, fine-tuning t5-small, against Transformers with DDP."""

import json
import os
import shlex
import tempfile
from collections.abc import Callable
from pathlib import Path

from .programs import Failure, labelled, output, torchrun
from .table import Columns, Finding, Table

WARM_UP = 2  # Steps that neither side times, as they touch its memory for the first time.


def example(flags: str) -> Callable[[], list[float]]:
    def run() -> list[float]:
        with tempfile.TemporaryDirectory() as folder:
            output(f"ACCEL_NPROC=2 build/examples/t5 {flags} --out {shlex.quote(folder)}")
            metrics = json.loads(Path(folder, "metrics.json").read_text())
            log = [json.loads(line) for line in Path(folder, "log.jsonl").read_text().splitlines()]
        if metrics["skipped_steps"] > 0:
            raise Failure(f"t5 {flags} skipped {metrics['skipped_steps']} steps")
        seconds = log[-1]["seconds"] - log[WARM_UP - 1]["seconds"]
        return [sum(step["tokens"] for step in log[WARM_UP:]) / seconds, metrics["peak_memory_mb"]]

    return run


def t5() -> list[Table]:
    def judge(figures: Columns) -> list[Finding]:
        (speed, memory), (peer_speed, peer_memory) = figures["accel"], figures["Transformers"]
        return [
            Finding("Speed over that of Transformers", speed / peer_speed, at_least=1.5),
            Finding("Peak memory over that of Transformers", memory / peer_memory, at_most=0.7),
        ]

    inputs = ["--model", os.environ["T5_MODEL"], "--data", os.environ["T5_PAIRS"] + "/train.tsv"]
    flags = shlex.join([*inputs, "--prefix", "translate English to German: ", "--max-steps", "8"])
    contenders = {
        "accel": example(flags),
        "accel, --shard none": example(f"{flags} --shard none"),
        "Transformers": labelled(torchrun(f"bench/peers/t5_torch.py {flags}"), "tokens_per_s", "peak_memory_mb"),
    }
    return [Table("Fine-tuning t5-small on 2 ranks", ["tokens/s", "memory (MB)"], contenders, judge)]
