"""Holds the t5 example against Transformers, PyTorch's DDP and sacreBLEU, and prints each difference by its bound."""

import argparse
import csv
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import sacrebleu
import torch
from reference import PREFIX, Reference, read_pairs
from safetensors import safe_open
from transformers import T5Config, T5ForConditionalGeneration

MAX_NEW_TOKENS = 48
# Sentinels, characters that T5 lacks or normalises, and what BLEU's tokenizer treats specially.
ODD_PAIRS = [
    ["The <extra_id_0> walks in<extra_id_1> park.", "<extra_id_0> Hund <extra_id_1> dem <extra_id_2>"],
    ["Tokyo (東京) has ½ of ﬁve ~ <b> cats.", "Tokio (東京) hat 2,5 Katzen &amp; 3-4 Hunde, d.h. 1.000,- €."],
    ["No.", "Nein"],
]


def worst_error(found, exact):
    return max(float((found(name) - value).norm() / value.norm()) for name, value in exact.items())


class Comparison:
    def __init__(self, build, scratch, quick):
        self.build, self.scratch, self.quick, self.failed = build, scratch, quick, False

    def check(self, what, value, bound):
        holds = value <= bound
        self.failed |= not holds
        print(f"{'ok' if holds else 'FAILED':6} {what}: {value:.3g} (at most {bound:g})", flush=True)

    def write(self, name, pairs):
        path = self.scratch / name
        path.write_text("".join(f"{source}\t{target}\n" for source, target in pairs), encoding="utf-8")
        return path

    def run(self, program, model, *flags, ranks=2, out="out"):
        out = self.scratch / out
        shutil.rmtree(out, ignore_errors=True)
        command = [self.build / program, "--model", model, "--prefix", PREFIX, "--out", out, *flags]
        env = os.environ | {"ACCEL_BACKEND": "shm", "ACCEL_NPROC": str(ranks)}
        done = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return out

    def gradients(self, name, model, reference, batches):
        """Against doubles, because in floats PyTorch's own rounding can pass the bound. So can anyone's, in a batch
        where it turns a ReLU the other way: hence the median."""
        losses, errors, its_own = [], [], []
        for pairs in batches:
            out = self.run("tests/t5_probe", model, "--data", self.write("data", pairs), "--dropout", 0)
            loss, exact = reference.gradients(pairs, torch.float64)
            with safe_open(out / "gradients.safetensors", "pt") as found:
                assert sorted(found.keys()) == sorted(exact)
                losses.append(abs(float(found.metadata()["loss"]) - loss))
                errors.append(worst_error(found.get_tensor, exact))
            if not self.quick:
                its_own.append(worst_error(reference.gradients(pairs, torch.float32)[1].get, exact))
        self.check(f"{name}, training loss", max(losses), 1e-4)
        self.check(f"{name}, relative error of the worst tensor's gradient", statistics.median(errors), 1e-4)
        for whose, values in (("the example", errors), ("PyTorch in floats", its_own)):
            if values:
                print(f"         by batch, for {whose}:", *(f"{value:.1e}" for value in values))

    def texts(self, name, model, reference, pairs):
        for beams in (1, 4):
            flags = ["--test", self.write("test", pairs), "--beams", beams, "--max-new-tokens", MAX_NEW_TOKENS]
            out = self.run("examples/t5", model, *flags)
            with (out / "predictions.tsv").open(encoding="utf-8", newline="") as file:
                sources, found = zip(*csv.reader(file, delimiter="\t"), strict=True)
            assert list(sources) == [source for source, _ in pairs]
            different = [
                (a, b) for a, b in zip(found, reference.generate(pairs, beams, MAX_NEW_TOKENS), strict=True) if a != b
            ]
            self.check(
                f"{name}, texts of {len(pairs)} that differ with {beams} beam(s)", len(different), len(pairs) // 100
            )
            for ours, theirs in different[:3]:
                print(f"         {ours!r} against {theirs!r}")
        metrics, targets = json.loads((out / "metrics.json").read_text()), [[target for _, target in pairs]]
        self.check(f"{name}, test loss", abs(metrics["test_loss"] - reference.loss(pairs)), 1e-4)
        self.check(f"{name}, BLEU", abs(metrics["bleu"] - sacrebleu.corpus_bleu(found, targets).score), 1e-9)
        self.check(f"{name}, chrF", abs(metrics["chrf"] - sacrebleu.corpus_chrf(found, targets).score), 1e-9)

    def training(self, name, model, data, pairs):
        count = 6 if self.quick else 20
        flags = ["--data", data, "--dropout", 0, "--max-steps", count, "--batch-tokens", 256]
        steps = self.run("tests/t5_probe", model, *flags, out="steps") / "steps.txt"
        out = self.run("examples/t5", model, *flags, "--test", self.write("test", pairs), "--max-new-tokens", 1)
        found = [json.loads(line)["loss"] for line in (out / "log.jsonl").read_text().splitlines()]
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            meeting = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {probe.getsockname()[1]}"
        script = Path(__file__).with_name("reference.py")
        command = [sys.executable, "-m", "torch.distributed.run", *meeting.split(), script, model, data, steps]
        env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        expected = json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)
        largest = max(abs(a - b) for a, b in zip(found, expected, strict=True))
        self.check(f"{name}, losses of {count} steps", largest, 1e-3)
        loss = json.loads((out / "metrics.json").read_text())["test_loss"]
        self.check(f"{name}, test loss of the saved model", abs(loss - Reference(out / "model").loss(pairs)), 1e-4)

    def bits(self, name, model, data):
        flags = ["--data", data, "--max-steps", 3, "--reproducible"]
        saved = "model/model.safetensors"
        files = [
            hash(self.run("examples/t5", model, *flags, "--shard", level, ranks=n).joinpath(saved).read_bytes())
            for level in ("none", "optimizer", "gradients", "weights")
            for n in (1, 2, 3)
        ]
        self.check(f"{name}, other models than the first at 4 levels on 1 to 3 ranks", len(set(files)) - 1, 0)

    def unusual_model(self, tokenizer_folder):
        """Sizes that fit no vector, in bf16 and in several files, as this version of Transformers saves them."""
        torch.manual_seed(0)
        sizes = {"d_model": 20, "d_ff": 36, "d_kv": 6, "num_heads": 3, "num_layers": 2, "num_decoder_layers": 1}
        buckets = {"relative_attention_num_buckets": 10, "relative_attention_max_distance": 20}
        config = T5Config(**sizes, **buckets, feed_forward_proj="gated-gelu", decoder_start_token_id=0)
        folder = self.scratch / "unusual"
        T5ForConditionalGeneration(config).to(torch.bfloat16).save_pretrained(folder, max_shard_size="10KB")
        for name in ("spiece.model", "tokenizer.json", "tokenizer_config.json"):
            shutil.copy(tokenizer_folder / name, folder)
        return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--quick", action="store_true", help="40 sentences for 200, and 6 steps of the first model")
    options = parser.parse_args()
    data, test = options.pairs / "train.tsv", read_pairs(options.pairs / "test.tsv")
    # Each batch has a pair of more than 91 tokens a side, the distance at which an encoder's last bucket begins.
    long_pairs = [[" ".join(side) for side in zip(*test[first : first + 8], strict=True)] for first in (0, 8, 16)]
    batches = [[long, odd] for long, odd in zip(long_pairs, ODD_PAIRS, strict=True)]
    with tempfile.TemporaryDirectory() as scratch:
        compare = Comparison(options.build.resolve(), Path(scratch), options.quick)
        for model in options.models:
            name, reference = model.parents[1].name.split("--")[-1], Reference(model)
            compare.gradients(name, model, reference, batches)
            compare.texts(name, model, reference, test[: 37 if options.quick else 197] + ODD_PAIRS)
            if not options.quick or model == options.models[0]:
                compare.training(name, model, data, test[:16])
            if not options.quick:
                compare.bits(name, model, data)
        model = compare.unusual_model(options.models[0])
        reference = Reference(model)
        reference.model.float()
        compare.gradients("an unusual model", model, reference, batches[:1])
        compare.texts("an unusual model", model, reference, test[:10])
    sys.exit(compare.failed)


if __name__ == "__main__":
    main()
