"""The line that names a rank which keeps the others waiting."""

import re

from harness import JobTest


class Shm(JobTest):
    def assert_named_once(self, *cues):
        job = self.launch(2, "train", 48, "1:loading:nap=80", *cues, CUDA_DOUBLE_LAG_MS=0)
        self.assert_ends(job, [0] * self.hosts)
        self.assertEqual(re.findall(r"accel: (ranks? \S+) on '.*' keeps? the others waiting", job.log), ["rank 1"])

    def test_a_slow_loader_is_named_once(self):
        self.assert_named_once()

    def test_it_is_named_although_the_others_wait_in_a_collective_of_the_programs_own(self):
        self.assert_named_once("all:loading:count")


class Gloo(Shm):
    backend = "gloo"


class Nccl(Shm):
    backend = "nccl"
