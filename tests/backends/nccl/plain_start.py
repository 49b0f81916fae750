"""What a plain start says on each kind of machine, as the double plays them: plain_start.py PROGRAM"""

import os
import re
import subprocess
import sys
import unittest

PROGRAM = sys.argv.pop(1)
FIRST_BUS = 16


class PlainStart(unittest.TestCase):
    def start(self, status, *phrases, extra="", **variables):
        """Returns the physical GPU of each rank that trained."""
        env = {name: value for name, value in os.environ.items() if name.endswith(("PATH", "SAN_OPTIONS"))}
        env |= {name: str(value) for name, value in ({"CUDA_DOUBLE_GPUS": 4} | variables).items()}
        result = subprocess.run([PROGRAM, extra], env=env, capture_output=True, text=True, timeout=120, check=False)
        self.out, self.log = result.stdout, result.stderr
        self.assertEqual(result.returncode, status, self.log)
        for phrase in phrases:
            self.assertEqual(self.log.count(phrase), 1, f"{phrase!r} in:\n{self.log}")
        return [int(bus) - FIRST_BUS for _, bus in sorted(re.findall(r"rank (\d) trained on bus (\d+)", self.out))]

    def test_every_gpu_gets_a_rank_and_the_parent_leaves_cuda_alone(self):
        self.assertEqual(self.start(0), [0, 1, 2, 3])
        self.assertEqual(self.log, "accel: 4 ranks on 4 GPUs (CUDA test double), backend nccl\n")
        self.assertEqual(self.out.count("CUDA was left alone"), 1)

    def test_no_host_code_touches_device_memory(self):
        self.assertEqual(self.start(0, CUDA_DOUBLE_GPUS=2, CUDA_DOUBLE_SEAL=1), [0, 1])

    def test_visible_devices_are_taken_in_their_order(self):
        self.assertEqual(self.start(0, "2 ranks on 2 GPUs", CUDA_VISIBLE_DEVICES="3,1"), [3, 1])
        self.assertEqual(self.start(0, "1 rank on 1 GPU", CUDA_VISIBLE_DEVICES="GPU-02"), [2])

    def test_idle_gpus_are_named(self):
        self.assertEqual(self.start(0, "GPU 3 of the 4 visible is idle", "ACCEL_NPROC", ACCEL_NPROC=3), [0, 1, 2])

    def test_too_few_gpus_are_refused(self):
        self.assertEqual(self.start(1, ACCEL_NPROC=3, CUDA_DOUBLE_GPUS=2), [])
        self.assertRegex(self.log, "ranks 0 and 2 would share one GPU.*3 ranks and 2 visible GPUs.*ACCEL_NPROC")
        self.assertEqual(self.log.count("would share"), 1, self.log)

    def test_a_machine_without_gpus_says_why_it_uses_the_cpu(self):
        for reason, variables in [
            ("there is no NVIDIA driver", {"CUDA_DOUBLE_DRIVER": 0}),
            ("the NVIDIA driver finds no GPU", {"CUDA_DOUBLE_GPUS": 0}),
            ("CUDA_VISIBLE_DEVICES='' hides every GPU", {"CUDA_VISIBLE_DEVICES": ""}),
            ("CUDA_VISIBLE_DEVICES='-1' hides every GPU", {"CUDA_VISIBLE_DEVICES": "-1"}),
        ]:
            self.assertEqual(len(self.start(0, f"backend shm (nccl: {reason})", ACCEL_NPROC=2, **variables)), 2)
            self.assertEqual(self.start(1, "no backend can be used", reason, ACCEL_BACKEND="nccl", **variables), [])

    def test_unusable_gpus_are_an_error_and_not_the_cpu(self):
        self.start(1, "'7' names no GPU", "ACCEL_BACKEND=shm", CUDA_VISIBLE_DEVICES="7")
        self.start(1, "supports CUDA 11.4, but this program was built with", CUDA_DOUBLE_DRIVER=11040)
        self.start(0, "backend shm", CUDA_DOUBLE_DRIVER=11040, ACCEL_BACKEND="shm", ACCEL_NPROC=1)

    def test_running_out_of_memory_gives_the_sizes(self):
        self.start(1, extra="gigabyte", CUDA_DOUBLE_MEMORY_MB=100)
        self.assertRegex(self.log, r"GPU \d is out of memory: 1024 MiB were asked for, and 98 of 100 MiB are free")

    def test_bf16_is_refused_on_a_v100(self):
        self.start(1, extra="bf16", CUDA_DOUBLE_CAPABILITY=70)
        self.assertRegex(self.log, r"compute capability 7\.0\) has no bf16.*Use fp16")
        self.start(0, extra="bf16", CUDA_DOUBLE_CAPABILITY=80, CUDA_DOUBLE_GPUS=1)


if __name__ == "__main__":
    unittest.main()
