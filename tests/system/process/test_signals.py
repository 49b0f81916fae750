"""A job with Checkpoints that is pre-empted, interrupted from the keyboard, or killed as it saves."""

import os
import random
import re
import time
from pathlib import Path
from signal import SIGCONT, SIGINT, SIGKILL, SIGSTOP, SIGTERM, SIGUSR1

from harness import DEADLINE, FOR_EVER, STOPPED, JobTest
from support.processes import eventually, is_saving


class SavingTest(JobTest):
    def setUp(self):
        super().setUp()
        self.start_afresh()

    def start_afresh(self):
        self.checkpoints = self.new_job().folder

    def train(self, ranks, steps, *cues, **variables):
        return self.launch(ranks, "train", steps, *cues, SUBJECT_CHECKPOINTS=self.checkpoints, **variables)

    def saved(self):
        """The steps of the checkpoints, which must be the only files."""
        return sorted(int(re.fullmatch(r"step-(\d+)\.safetensors", name)[1]) for name in os.listdir(self.checkpoints))

    def assert_stops(self, job, ranks):
        """All at one step, which is saved. Returns the number of steps made."""
        self.assert_ends(job, [STOPPED] * len(job.processes))
        steps = self.saved()[-1]
        self.assertEqual(re.findall(r"made (\d+) updates", job.out), [str(steps)] * ranks)
        self.assertEqual(job.log.count(f"stopped by a signal after {steps} step"), 1, job.log)
        return steps

    def assert_resumes(self, ranks, saved, **variables):
        job = self.train(ranks, saved + 2, **variables)
        self.assert_ends(job, [0] * len(job.processes))
        self.assertIn(f"resuming after {saved} step", job.log)
        self.assertEqual(re.findall(r"made (\d+) updates", job.out), [str(saved + 2)] * ranks)


class Shm(SavingTest):
    further_steps = (0,)  # After the one in hand, which is step 13.

    def test_a_signal_to_one_rank_stops_all_within_three_steps(self):
        for rank, number in [(0, SIGTERM), (3, SIGTERM), (1, SIGINT), (2, SIGUSR1)]:
            with self.subTest(rank=rank, signal=number):
                self.start_afresh()
                job = self.train(4, FOR_EVER, f"{rank}:13:signal={number:d}")
                saved = self.assert_stops(job, 4)
                self.assertIn(saved - 14, self.further_steps)
                self.assertIn(f"at the request of rank {rank}", job.log)
                self.assert_resumes(2, saved)

    def test_a_signal_to_the_launcher_stops_all(self):
        for number in (SIGTERM, SIGINT, SIGUSR1):
            with self.subTest(signal=number):
                self.start_afresh()
                steps = self.assert_stops(self.train(4, FOR_EVER, f"3:13:signal-launcher={number:d}"), 4)
                self.assert_resumes(1, steps)

    def test_a_signal_to_every_process_stops_all_with_no_launcher(self):
        job = self.start_by_hand(4, "train", FOR_EVER, "all:13:say", SUBJECT_CHECKPOINTS=self.checkpoints)
        job.expect(r"(?s)(is at 13.*){4}")
        for number in (SIGSTOP, SIGTERM, SIGCONT):  # Frozen meanwhile, or the job could end before the last signal.
            for process in job.processes:
                process.send_signal(number)
        self.assert_stops(job, 4)

    def test_a_signal_in_the_last_step_or_during_evaluation_loses_no_step(self):
        for moment in (19, "eval0", "eval2"):
            with self.subTest(moment=moment):
                self.start_afresh()
                self.assertEqual(self.assert_stops(self.train(4, 20, f"2:{moment}:signal={SIGTERM:d}"), 4), 20)

    def test_a_slow_save_outlasts_the_timeout_and_further_signals(self):
        job = self.train(
            4, FOR_EVER, f"0:13:signal-launcher={SIGTERM:d}", "0:save:say", "0:save:sleep=5", ACCEL_TIMEOUT=4
        )
        job.expect("is at save")
        for number in (SIGTERM, SIGUSR1):
            os.killpg(job.launcher.pid, number)
        self.assert_stops(job, 4)

    def test_a_save_that_outlasts_the_grace_time_is_killed_and_the_one_before_stands(self):
        self.assert_ends(self.train(2, 10, SUBJECT_EVERY=10), [0] * self.hosts)
        job = self.train(4, FOR_EVER, f"0:13:signal-launcher={SIGTERM:d}", "0:save:sleep=600", ACCEL_GRACE=1)
        self.assert_launchers_end(job, 128 + SIGTERM, culprit=0)
        self.assertIn("raise ACCEL_GRACE", job.log)
        self.assert_resumes(2, 10)

    def test_a_kill_in_the_middle_of_a_4_mb_save_leaves_only_whole_checkpoints(self):
        big = {"SUBJECT_WEIGHTS": 1 << 20}
        for delay in (random.Random(seed).uniform(0, 0.01) for seed in range(2)):
            self.start_afresh()
            job = self.train(2 * self.hosts, FOR_EVER, "0:1:say", SUBJECT_EVERY=1, **big)
            job.expect("is at 1")
            writer = job.pid(0)
            self.assertTrue(eventually(lambda pid=writer: is_saving(pid, self.checkpoints), DEADLINE, pause=0.001))
            time.sleep(delay)
            os.kill(writer, SIGKILL)
            self.assert_launchers_end(job, 128 + SIGKILL, culprit=0)
            for partial in Path(self.checkpoints).glob("checkpoint.partial*"):  # The kill came before its rename.
                partial.unlink()
            self.assert_resumes(1, self.saved()[-1], **big)


class Gloo(Shm):
    backend = "gloo"
    further_steps = (0, 1)  # Steps that a busy machine makes long end it sooner.


class Nccl(Shm):
    """Through the test double of CUDA and NCCL."""

    backend = "nccl"
    further_steps = (0, 3)


class Keyboard(SavingTest):
    """A terminal sends Ctrl-C to the whole process group. One rank runs in place, with no launcher."""

    def interrupted_job(self, ranks, seconds_to_save, **options):
        self.start_afresh()
        job = self.train(ranks, FOR_EVER, "0:13:say", "0:save:say", f"0:save:sleep={seconds_to_save}", **options)
        job.expect("is at 13")
        os.killpg(job.launcher.pid, SIGINT)
        job.expect("is at save")
        return job

    def test_one_ctrl_c_saves(self):
        for ranks in (1, 4):
            self.assert_stops(self.interrupted_job(ranks, 1), ranks)

    def test_a_second_ctrl_c_ends_at_once(self):
        for ranks, status in [(1, -SIGINT), (4, 128 + SIGINT)]:
            job = self.interrupted_job(ranks, 600, ACCEL_GRACE=600)
            time.sleep(0.5)
            os.killpg(job.launcher.pid, SIGINT)
            self.assert_ends(job, [status])

    def test_so_does_a_second_sigint_to_the_launcher_alone(self):
        job = self.interrupted_job(4, 600, ACCEL_GRACE=600)
        self.assertTrue(eventually(lambda: job.launcher.send_signal(SIGINT) or job.launcher.poll(), DEADLINE, 0.5))
        self.assert_ends(job, [128 + SIGINT])
