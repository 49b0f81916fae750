"""./run gpu-check itself, on a made-up machine whose tools and programs are shell scripts."""

import json
import os
import random
import shutil
import subprocess
import sys
import tarfile
import tempfile
import unittest
from pathlib import Path

from gpu_check.machine import PROGRAMS
from gpu_check.steps import STEPS
from gpu_check.summary import Outcome, StepReport, Verdict, summary
from support.processes import eventually

HERE = Path(__file__).resolve().parent
SEQ2SEQ = """
while [ "$1" != --out ]; do shift; done; mkdir "$2"
echo '%s' >"$2/metrics.json"
seq 122 | sed 's/.*/{"seconds": &}/' >"$2/log.jsonl"
"""
TORCH = """
case "$*" in
  *seq2seq_torch*) echo "batch 256: 128 samples/s" ;;
  *t5_step_torch*) echo "batch 16: 400 tokens/s" ;;
  *gpu_step_torch*) echo "PyTorch at width 724: 2 ms, given $(cat)" ;;
  -c*) echo 2.11.0 ;;
esac
"""


class Command(unittest.TestCase):
    def setUp(self):
        self.root = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.root)
        self.script("bin/nvidia-smi", "echo 'NVIDIA H100, 9.0, 580.1'")
        self.script("bin/python3", TORCH)
        self.script("bin/compute-sanitizer", 'echo "sanitizer $*"')
        self.script("bin/cmake", 'echo "cmake $*"')
        self.script("built/libtorch/tests/libtorch_tests_on_gpu", 'echo "libtorch ran with [$LD_LIBRARY_PATH]"')
        for target in PROGRAMS:
            self.program(target, f'echo "{target} ran with NCCL_DEBUG=$NCCL_DEBUG and $LD_LIBRARY_PATH"')
        self.program("gpu_step", "echo 'step at width 724: 1 ms'")
        self.program("t5_step", "echo 'batch 16: 600 tokens/s'")
        self.scores(0.36)
        (self.root / "build-pack").mkdir()
        tarfile.open(self.root / "build-pack/dependencies.tar.gz", "w:gz").close()

    def script(self, name, body):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)

    def program(self, target, body):
        self.script(f"built/{PROGRAMS[target][0]}/{target}", body)

    def scores(self, wer):
        self.program("seq2seq", SEQ2SEQ % json.dumps({"wer": wer, "per": 0.09, "samples_per_s": 5}))

    def check(self, status, *arguments, built=("--built", "built"), **variables):
        env = {"PATH": f"{self.root}/bin:{os.environ['PATH']}", "PYTHONPATH": str(HERE)} | variables
        command = [sys.executable, "-B", "-m", "gpu_check", *built, "--logs", "kept logs", *arguments]
        result = subprocess.run(command, cwd=self.root, env=env, capture_output=True, text=True, timeout=120)
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result.stdout.partition("== Summary\n")[2] + result.stderr

    @property
    def log(self):
        return (self.root / "kept logs/gpu-check.log").read_text()

    def test_a_good_run_gives_versions_figures_and_a_line_for_each_step(self):
        text = self.check(0)
        self.assertIn("1 x NVIDIA H100, capability 9.0, driver 580.1", text)
        self.assertIn("PyTorch 2.11.0", text)
        self.assertIn("t5-small in bf16, batch 16: 600 tokens/s, PyTorch 400: accel 1.50x", text)
        self.assertIn("PyTorch at width 724: 2 ms, given step at width 724: 1 ms", text)
        self.assertIn("seq2seq in bf16, batch 256: 256 samples/s, PyTorch 128: accel 2.00x", text)
        self.assertIn("demo in fp16: WER 36.00%", text)
        for name in STEPS:
            self.assertIn(f"\npassed {name} (", text)
        self.assertEqual((self.root / "kept logs/summary.txt").read_text(), f"== Summary\n{text}")
        self.assertRegex(self.log, "train_nvcc_first ran with NCCL_DEBUG=WARN and /.*/built/packed/lib\n")
        self.assertIn("sanitizer --tool racecheck --kernel-name kns=accel", self.log)
        self.assertRegex(self.log, r"cmake -B built/libtorch .*-DACCEL_TORCH=ON(.*\n)+libtorch ran with \[\]")

    def test_only_runs_those_steps_and_the_log_keeps_earlier_runs(self):
        self.check(0, "--only", "start")
        self.assertNotIn("gpu_send", self.log)
        self.assertNotIn("start", self.check(0, "--only", "send-speed,suite", "--only", "shared-training"))
        for program in ("train_host_first", "gpu_send", "nccl_suite_on_gpu"):
            self.assertIn(f"{program} ran", self.log)

    def test_a_failed_step_shows_its_end_and_stops_no_other(self):
        self.program("gpu_send", r"seq 99999; printf 'the cause \377\n'; seq 99 | sed 's/^/SKIPPED /'; exit 3")
        (self.root / "built/examples/seq2seq").unlink()
        text = self.check(1)
        self.assertRegex(text, r"FAILED send-speed .*status 3\n(  \| \d+\n)+  \| the cause")
        self.assertRegex(text, "FAILED demo .*seq2seq: No such file")
        self.assertIn("passed shared", text)
        self.assertIn("--only demo,seq2seq-speed,send-speed\n", text)

    def test_a_gpu_that_nvidia_smi_shows_and_cuda_does_not_is_a_failure(self):
        self.program("nccl_suite_on_gpu", "echo 'Skipped: there is no GPU.'; exit 77")
        self.assertRegex(self.check(1, "--only", "suite"), "FAILED suite .*\n.*there is no GPU")

    def test_a_pytorch_that_cannot_be_imported_is_a_failure(self):
        self.script("bin/python3", "echo 'ImportError: libcudnn.so.9' >&2; exit 1")
        self.assertRegex(self.check(1, "--only", "step-speed"), "FAILED step-speed .*\n.*libcudnn")

    def test_a_demo_that_scores_badly_fails(self):
        self.scores(0.4)
        self.assertRegex(self.check(1, "--only", "demo"), "FAILED demo .*WER 40.00%")

    def test_the_deadline_ends_a_step_with_all_its_processes_and_names_what_is_left(self):
        self.program("nccl_suite_on_gpu", "(trap '' TERM; exec sleep 600) & echo $! >child; wait")
        text = self.check(1, "--only", "suite,shared-training", ACCEL_GPU_CHECK_SECONDS="5")
        self.assertRegex(text, "UNFINISHED suite .*time ran out\nUNFINISHED shared-training .*no time was left")
        stat = Path(f"/proc/{int((self.root / 'child').read_text())}/stat")
        self.assertTrue(eventually(lambda: not stat.exists() or ") Z " in stat.read_text(), 30))

    def test_a_signal_still_gives_the_summary(self):
        self.program("gpu_send", "kill $PPID; exec sleep 600")
        self.assertRegex(self.check(1), "passed demo(.*\n)+UNFINISHED send-speed .*interrupted\nUNFINISHED operator")

    def test_what_the_machine_lacks_is_skipped_and_not_passed(self):
        self.script("bin/python3", "echo none")
        self.script("bin/compute-sanitizer", "echo '========= Error: Device not supported.'; exit 1")
        self.script("bin/nvidia-smi", "echo 'Tesla V100, 7.0, 535'")
        text = self.check(0)
        for words in (
            "PyTorch: SKIPPED",
            "SKIPPED memcheck",
            "SKIPPED seq2seq-speed",
            "bf16: SKIPPED",
            "SKIPPED libtorch",
        ):
            self.assertIn(words, text)

    def test_a_broken_build_shows_its_error_and_what_was_built_is_run(self):
        shutil.copytree(self.root / "built", self.root / "build-gpu")
        (self.root / "build-gpu/build.ninja").write_text("build bench/gpu_send: link\n")
        self.script("bin/cmake", '[ "$1" != --build ] || { echo "x.cpp:1: error: no, with $*"; seq 999; exit 1; }')
        text = self.check(1, "--only", "send-speed", built=())
        self.assertRegex(text, r"FAILED build .*\n  \| x.cpp:1: error: no.*--target bench/gpu_send -- -k 0")
        self.assertIn("passed send-speed", text)
        self.assertRegex(self.log, "-G Ninja .*ARCHITECTURES=90")
        self.assertRegex(self.check(1, "--only", "demo", built=()), "FAILED build .*left out seq2seq")

    def test_misuse_is_refused_with_its_cause(self):
        self.assertIn("Choose from build, start", self.check(2, "--only", "speed"))
        self.assertIn("leaves out the step", self.check(2, "--only", "build"))
        self.assertIn("no other option", self.check(2, "--pack"))
        self.assertIn("whole number", self.check(2, ACCEL_GPU_CHECK_SECONDS="10m"))
        self.script("bin/nvidia-smi", "exit 9")
        self.assertIn("needs an NVIDIA GPU", self.check(1))


class Summary(unittest.TestCase):
    def test_it_fits_and_shows_the_end_of_each_failed_step_whatever_they_print(self):
        for seed in range(200):
            draw, steps = random.Random(seed), []
            for name in ["build", *STEPS]:
                verdict = Verdict.FAILED if draw.random() < seed / 150 else Verdict.passed
                output = "".join("x" * draw.randrange(900) + "\n" for _ in range(30)) + "y" * 500 + f"end of {name}\n"
                outcomes = [Outcome(f"part {i}", verdict, "z" * draw.randrange(200), output) for i in range(3)]
                steps.append(StepReport(name, 1, outcomes, ["f" * draw.randrange(300)] * draw.randrange(9)))
            text = summary(["v" * draw.randrange(400)] * 3, steps, ["c" * draw.randrange(400)] * 3)
            self.assertLessEqual(len(text), 4000)
            for step in steps:
                self.assertIn(f"{step.verdict.name} {step.name} (", text)
                self.assertEqual(f"end of {step.name}\n" in text, step.verdict == Verdict.FAILED, text)
