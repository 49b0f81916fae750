"""The t5 program as a user runs it, on a tiny random T5."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

from support.processes import eventually, start_session
from tiny_t5 import CONFIG, pairs, write_model

FLAN = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
INPUTS = "--model model --data data --test test --max-new-tokens 8"


class Case(unittest.TestCase):
    def setUp(self):
        self.root = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.root)
        write_model(self.root / "model")
        self.write("data", pairs(400))
        self.write("test", pairs(30, seed=1))

    def write(self, name, text):
        (self.root / name).write_text(text, encoding="utf-8")

    def read(self, name):
        return (self.root / name).read_bytes()

    def metrics(self, out="out"):
        return json.loads(self.read(f"{out}/metrics.json"))

    def losses(self, out="out"):
        return [json.loads(line)["loss"] for line in self.read(f"{out}/log.jsonl").splitlines()]

    def start(self, flags, ranks=2, gpus=0, megabytes=1000):
        program = os.environ["T5_ON_DOUBLE" if gpus else "T5_PROGRAM"]
        variables = (
            {"CUDA_DOUBLE_GPUS": gpus, "CUDA_DOUBLE_SEAL": 1, "CUDA_DOUBLE_MEMORY_MB": megabytes}
            if gpus
            else {"ACCEL_BACKEND": "shm", "ACCEL_NPROC": ranks}
        )
        options = {"cwd": self.root, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
        return start_session([program, *shlex.split(flags)], variables, **options)

    def t5(self, flags, status=0, **where):
        process = self.start(flags, **where)
        output = process.communicate(timeout=300)[0]
        self.assertEqual(process.returncode, status, output)
        return output


class Training(Case):
    def test_it_learns_in_each_precision_and_its_folder_is_a_model(self):
        for settings, flags in [({}, "fp32"), ({}, "fp16 --beams 3 --shard weights"), (FLAN, "bf16 --shard none")]:
            with self.subTest(flags):
                shutil.rmtree(self.root / "out", ignore_errors=True)
                write_model(self.root / "model", **settings)
                self.t5(
                    f"{INPUTS} --prefix 'say ' --epochs 30 --batch-tokens 400 --learning-rate 0.01 --precision {flags}"
                )
                trained, predictions = self.metrics(), self.read("out/predictions.tsv")
                self.assertLess(trained["test_loss"], trained["test_loss_before"] / 5)
                self.assertGreater(trained["chrf"], 80)
                self.assertGreater(trained["bleu"], 60)
                self.assertGreater(trained["tokens_per_s"], 0)
                sources = [line.split(b"\t")[0] for line in self.read("test").splitlines()]
                self.assertLess(len(set(sources)), len(sources))
                self.assertEqual([line.split(b"\t")[0] for line in predictions.splitlines()], sources)
                again = (
                    f"--model out/model --test test --prefix 'say ' --max-new-tokens 8 --out again --precision {flags}"
                )
                self.t5(again, ranks=3)
                self.assertEqual(self.read("again/predictions.tsv"), predictions)
                self.assertAlmostEqual(self.metrics("again")["test_loss"], trained["test_loss"], 5)

    def test_reproducible_runs_end_alike_on_any_rank_count_and_across_a_stop(self):
        for name, size in [("tokens", "--batch-tokens 200"), ("samples", "--global-batch 25")]:
            flags = f"{INPUTS} --reproducible --micro-tokens 50 {size} --out {name}"
            self.t5(f"{flags}1 --max-steps 40", ranks=1)
            self.t5(f"{flags}2 --max-steps 40 --shard none")
            self.t5(f"{flags}3 --max-steps 7")
            self.assertIn("resuming after 7 steps", self.t5(f"{flags}3 --max-steps 40", ranks=3))
            for other in (f"{name}2", f"{name}3"):
                self.assertEqual(
                    self.read(f"{other}/model/model.safetensors"), self.read(f"{name}1/model/model.safetensors")
                )
                self.assertEqual(self.losses(other), self.losses(f"{name}1"))
                self.assertEqual(self.metrics(other)["chrf_before"], self.metrics(f"{name}1")["chrf_before"])

    def test_reproducible_runs_end_alike_at_every_level_of_sharding(self):
        write_model(self.root / "model", **FLAN)
        flags = f"{INPUTS} --reproducible --micro-tokens 50 --batch-tokens 200 --eval-batch 4 --precision bf16"
        self.t5(f"{flags} --max-steps 12 --out one", ranks=1)
        for steps, level, ranks in (3, "weights", 3), (6, "gradients", 2), (9, "optimizer", 3), (12, "weights", 2):
            self.t5(f"{flags} --max-steps {steps} --shard {level}", ranks=ranks)
        for name in "model/model.safetensors", "predictions.tsv":
            self.assertEqual(self.read(f"out/{name}"), self.read(f"one/{name}"))
        self.assertEqual(self.losses(), self.losses("one"))

    def test_a_signal_loses_no_step(self):
        process, log = self.start(f"{INPUTS} --max-steps 1000000"), self.root / "out/log.jsonl"
        self.assertTrue(eventually(lambda: log.exists() and log.stat().st_size > 0, 60))
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=60)
        self.assertEqual(process.returncode, 75)
        steps = len(self.losses())
        self.t5(f"{INPUTS} --max-steps {steps + 1}")
        self.assertEqual(self.metrics()["resumed_from"], steps)

    def test_an_overflow_in_training_names_bf16_in_which_the_run_goes_on(self):
        write_model(self.root / "model", gains={"DenseReluDense": 500})
        flags = "--model model --data data --max-steps 6 --precision"
        for _ in range(2):
            self.assertIn("overflows in fp16", self.t5(f"{flags} fp16", status=1))
            self.assertEqual(self.losses(), [None])
        self.assertIn("--precision bf16", self.t5(f"{flags} fp16 --test test --out other", status=1))
        self.t5(f"{flags} bf16")
        self.assertIsNotNone(self.metrics()["final_loss"])

    def test_a_pair_that_starts_like_a_comment_has_its_row(self):
        self.write("test", "# English\tGerman\none\teins\n# a remark\n## two\t## zwei\n")
        self.assertIn("line 4", self.t5("--model model --test test --max-new-tokens 2"))
        self.assertEqual(
            [row.split(b"\t")[0] for row in self.read("out/predictions.tsv").splitlines()], [b"one", b"## two"]
        )
        self.assertFalse((self.root / "out/model").exists())

    def test_added_tokens_are_found_in_any_of_their_files_and_stay_in_their_field(self):
        self.write("data", "one\teins|zwei\n" * 50)
        self.write("test", "one\teins\n")
        for name, content in [
            ("added_tokens.json", {"|": 23}),
            ("tokenizer.json", {"added_tokens": [{"id": 23, "content": "|", "special": False}]}),
            ("tokenizer_config.json", {"extra_ids": 2, "added_tokens_decoder": {"23": {"content": "|"}}}),
        ]:
            self.write(f"model/{name}", json.dumps(content))
            self.t5(f"{INPUTS} --max-steps 60 --learning-rate 0.01 --out {name}")
            self.assertEqual(self.read(f"{name}/predictions.tsv"), b"one\teins| zwei\n")
            (self.root / "model" / name).unlink()
        self.write("added_tokens.json/model/added_tokens.json", json.dumps({"\n": 23}))
        self.t5("--model added_tokens.json/model --test test")
        self.assertEqual(self.read("out/predictions.tsv"), b'one\t"eins\n zwei"\n')

    def test_generation_settings_that_are_not_followed_are_named(self):
        settings = {"eos_token_id": 1, "pad_token_id": 0, "forced_bos_token_id": 5, "decoder_start_token_id": 2}
        self.write("model/generation_config.json", json.dumps(settings))
        self.assertIn("not `decoder_start_token_id`, `forced_bos_token_id` of", self.t5(f"{INPUTS} --max-steps 0"))


class Refusals(Case):
    def refused(self, message, flags=INPUTS, status=1):
        self.assertIn(message, self.t5(flags, status))

    def test_a_config_that_is_not_this_model_s(self):
        for change, message in [
            ({"model_type": "bart"}, "its model_type is `bart`"),
            ({"architectures": ["T5EncoderModel"]}, "needs a `T5ForConditionalGeneration`"),
            ({"feed_forward_proj": "gated-silu"}, "feed_forward_proj is `gated-silu`"),
            ({"dense_act_fn": "gelu"}, "dense_act_fn is"),
            ({"is_gated_act": True}, "is_gated_act is"),
            ({"d_model": -1}, "d_model is `-1`"),
            ({"d_ff": 33}, "DenseReluDense.wi.weight"),
            ({"num_layers": 2}, "lack `encoder.block.1"),
            ({"tie_word_embeddings": False}, "lack `lm_head.weight`"),
            ({"vocab_size": 8}, "data, line 1: the source has token"),
        ]:
            self.write("model/config.json", json.dumps(CONFIG | change))
            self.refused(message)
        self.assertFalse((self.root / "out").exists())

    def test_a_missing_or_damaged_file(self):
        for name in ("config.json", "spiece.model", "model.safetensors"):
            write_model(self.root / "model")
            self.write(f"model/{name}", "damaged file")
            self.refused(f"model/{name}")
            (self.root / "model" / name).unlink()
            self.refused(name)
        self.refused("hf download", "--model google-t5/t5-small --data data")

    def test_a_file_without_tabs_unless_its_columns_are_named(self):
        for text, message in [
            ('{"en": "one", "de": "eins"}\n', "JSON"),
            ("one, two\nthree, four\n", "--source-columns 1 --target-column 2"),
            ("one two\nthree four\n", "has no tab"),
        ]:
            self.write("data", text)
            self.refused(message)
        self.write("data", "one,eins\n")
        self.t5("--model model --data data --target-column 2")
        self.write("data", "source,target\none,eins\n")
        self.t5("--model model --data data")

    def test_a_test_line_with_a_stray_byte_which_training_would_skip(self):
        (self.root / "test").write_bytes(pairs(2).encode() + b"five\tf\xfcnf\n" + pairs(9).encode())
        self.refused("test, line 3: it has a control character or a stray byte")
        self.assertIn("11 training pairs", self.t5("--model model --data test"))

    def test_a_line_that_is_too_long(self):
        self.write("data", pairs(2) + "one\t" + "eins " * 512)
        self.refused("data, line 3: the target has 513 tokens, and the limit is 512")
        self.refused(
            "line 3: the pair has 515 tokens, and --batch-tokens is 99", f"{INPUTS} --max-length 513 --batch-tokens 99"
        )
        self.t5(f"{INPUTS} --max-length 513")

    def test_flags_that_do_not_go_together(self):
        self.refused("--model FOLDER", "--data data", 2)
        self.refused("Give one", f"{INPUTS} --global-batch 2 --batch-tokens 99", 2)
        self.refused("disagree", f"{INPUTS} --sharded --shard none", 2)
        self.refused("need --data", "--model model --test test --max-steps 1", 2)
        self.refused("would replace model", f"{INPUTS} --out .", 2)

    def test_a_checkpoint_of_another_run(self):
        self.t5(f"{INPUTS} --max-steps 1")
        self.refused("--dropout 0.1", f"{INPUTS} --max-steps 2 --dropout 0")
        for change in ({"gains": {"norm": 2}}, {"relative_attention_max_distance": 9}):
            write_model(self.root / "model", **change)
            self.refused("with --model of hash", f"{INPUTS} --max-steps 2")


class OnDouble(Case):
    def test_a_gpu_holds_no_more_than_a_step_needs_and_says_what_to_lower(self):
        flags = "--model model --data data --max-steps 0 --micro-tokens 100000"
        self.t5(flags, gpus=1, megabytes=100)
        self.assertIn("--micro-tokens", self.t5(f"{flags} --batch-tokens 100000 --out big", 1, gpus=1, megabytes=100))

    def test_two_gpus_give_what_the_cpu_gives(self):
        write_model(self.root / "model", **FLAN)
        self.write("test", pairs(3))
        flags = f"{INPUTS} --max-steps 4 --global-batch 4 --beams 2 --eval-batch 2 --max-new-tokens 3"
        self.assertIn("backend nccl", self.t5(f"{flags} --shard weights --out gpu", gpus=2))
        self.t5(f"{flags} --out cpu", ranks=1)
        self.assertEqual(self.read("gpu/predictions.tsv"), self.read("cpu/predictions.tsv"))
        self.assertAlmostEqual(self.metrics("gpu")["test_loss"], self.metrics("cpu")["test_loss"], 4)
        for ours, expected in zip(self.losses("gpu"), self.losses("cpu"), strict=True):
            self.assertAlmostEqual(ours, expected, 4)
