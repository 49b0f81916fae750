"""What happens to a job of 4 ranks when one of them goes wrong, on every backend. Gloo's job spans two hosts."""

import itertools
import os
import re
import time
from signal import SIGKILL, SIGSEGV, SIGSTOP
from statistics import median

from harness import FOR_EVER, HOST, OTHER_RANK_FAILED, JobTest, place_of

WORKS = ("reduce", "train")


def statuses(culprit, status):
    return [status if rank == culprit else OTHER_RANK_FAILED for rank in range(4)]


class Shm(JobTest):
    def test_a_healthy_job_says_nothing_and_leaves_nothing(self):
        job = self.launch(4, "train", 20)
        self.assert_ends(job, [0] * self.hosts)
        self.assertEqual(job.out.count("made 20 updates"), 4)
        self.assertIn(f"backend {self.backend}", job.log)
        self.assert_reports(job)

    def test_a_rank_killed_among_collectives_is_named_with_no_launcher(self):
        for culprit, work, workers in [(2, "reduce", ""), (0, "reduce", ""), (2, "train", 1), (0, "train", 1)]:
            with self.subTest(culprit=culprit, work=work):
                job = self.start_by_hand(4, work, FOR_EVER, "all:5:say", SUBJECT_WORKERS=workers)
                job.expect(r"(?s)(is at 5.*){4}")
                os.kill(job.pid(culprit), SIGKILL)
                self.assert_ends(job, statuses(culprit, -SIGKILL))
                self.assert_reports(job, rf"^rank {culprit} of 4 on {HOST} died.*all_reduce #.*{place_of(work)}")

    def test_a_rank_killed_in_one_sub_group_is_named_in_all(self):
        self.assert_ends(self.start_by_hand(4, "halves", 20), [0] * 4)
        for culprit in [1, 3]:
            with self.subTest(culprit=culprit):
                job = self.start_by_hand(4, "halves", FOR_EVER, "all:5:say")
                job.expect(r"(?s)(is at 5.*){4}")
                os.kill(job.pid(culprit), SIGKILL)
                self.assert_ends(job, statuses(culprit, -SIGKILL))
                self.assert_reports(job, rf"^rank {culprit} of 4 on {HOST} died")

    def test_the_right_rank_is_named_wherever_the_kill_finds_the_others(self):
        seconds = []
        for culprit in [0, 2] * 10:
            job = self.start_by_hand(4, "reduce", FOR_EVER, "0:5:say")
            job.expect("is at 5")
            os.kill(job.pid(culprit), SIGKILL)
            killed = time.monotonic()
            self.assert_ends(job, statuses(culprit, -SIGKILL))
            seconds.append(time.monotonic() - killed)
        print(f"from a kill to the last exit: median {median(seconds):.2f} s, longest {max(seconds):.2f} s")

    def test_a_crash_is_reported_with_rank_host_signal_and_collective(self):
        job = self.launch(4, "reduce", FOR_EVER, f"1:3:signal={SIGSEGV:d}")
        self.assert_launchers_end(job, 128 + SIGSEGV, culprit=1)
        self.assert_reports(
            job,
            rf"^rank 1 of 4 on {HOST} died.*all_reduce #\d+ \(1000 x f32, sum.*{place_of('reduce')}",
            r"^rank 1 was killed by signal 11 \(Segmentation fault\)",
        )

    def test_an_exception_is_reported_once_with_its_message(self):
        for culprit, work in [(3, "reduce"), (0, "train"), (3, "train")]:
            with self.subTest(culprit=culprit, work=work):
                job = self.start_by_hand(4, work, FOR_EVER, f"{culprit}:3:throw", SUBJECT_WORKERS=1)
                self.assert_ends(job, statuses(culprit, 1))
                self.assert_reports(
                    job, rf"^rank {culprit} of 4 on {HOST} failed: the sample is damaged\n.*{place_of(work)}"
                )

    def test_a_report_says_which_process_failed_and_at_which_step(self):
        fates = [("throw", 3600), (f"signal={SIGKILL:d}", 3600), (f"signal={SIGSTOP:d}", 5), ("sleep=600", 5)]
        cases = list(itertools.product((0, 3), fates))
        jobs = [
            self.launch(4, "train", FOR_EVER, f"{culprit}:37:{fate}", ACCEL_TIMEOUT=timeout)
            for culprit, (fate, timeout) in cases
        ]
        for (culprit, (fate, _)), job in zip(cases, jobs, strict=True):
            with self.subTest(culprit=culprit, fate=fate):
                job.wait()
                self.assertRegex(job.log, rf"(?s)rank {culprit} [^\n]*on {HOST}.*process {job.pid(culprit)}\b")
                # A rank that cannot be asked is placed by another, which may be behind it or, on a GPU, ahead.
                self.assertRegex(job.log, r"at about step 3[5-9]\b" if "signal" in fate else r"at step 37\b")
                self.assertNotIn("set-up", job.log)

    def test_an_error_before_training_is_reported_with_nothing_added(self):
        for ranks, moment in [(1, 3), (4, "first"), (4, 0)]:
            job = self.launch(ranks, "reduce", 9, f"0:{moment}:throw", CUDA_DOUBLE_GPUS=ranks)
            self.assert_ends(job, [1] * len(job.processes))
            self.assert_reports(job, rf"^rank 0 of {ranks} on {HOST} failed: the sample is damaged\n$")

    def test_an_error_on_every_rank_is_one_report_that_names_its_rank_once(self):
        job = self.launch(4, "reduce", 9, "all:0:misuse")
        self.assert_ends(job, [1] * self.hosts)
        self.assert_reports(job, rf"^rank \d of 4 on {HOST} failed: broadcast at subject.cpp:\d+ has root 9")

    def test_a_rank_that_returns_early_is_named(self):
        for culprit, work in [(0, "reduce"), (2, "reduce"), (0, "train"), (3, "train")]:
            with self.subTest(culprit=culprit, work=work):
                job = self.launch(4, work, FOR_EVER, f"{culprit}:3:return")
                self.assert_ends(job, [1] * self.hosts)
                self.assert_reports(job, rf"^rank {culprit} of 4 finished early.*{place_of(work)}")

    def test_a_status_that_a_rank_returns_or_exits_with_is_the_jobs(self):
        for action, story in [("return=7", "failed: it returned 7"), ("exit=7", "died or exited")]:
            job = self.launch(4, "reduce", FOR_EVER, f"3:3:{action}")
            self.assert_launchers_end(job, 7, culprit=3)
            self.assert_reports(job, f"^rank 3 of 4 on {HOST} {story}", "^rank 3 exited with status 7")

    def test_an_exit_with_0_in_mid_job_is_a_failure(self):
        job = self.launch(4, "reduce", FOR_EVER, "1:3:exit=0")
        self.assert_ends(job, [1] * self.hosts)
        self.assert_reports(job, "^rank 1 of 4 .* died or exited")

    def test_ranks_that_disagree_are_shown_both_calls(self):
        job = self.start_by_hand(4, "reduce", FOR_EVER, "3:3:count=1001")
        self.assert_ends(job, [OTHER_RANK_FAILED] * 4)
        self.assert_reports(job, r"^ranks disagree.*#(\d+) \(1000 x f32.*rank 3: all_reduce #\1 \(1001 x f32")
        self.assertIn(place_of("reduce"), job.log)

    def test_a_frozen_rank_is_named_at_the_timeout_and_killed(self):
        cases = [(0, "reduce"), (0, "train"), (2, "reduce"), (3, "train")]
        jobs = [self.launch(4, work, FOR_EVER, f"{rank}:3:signal={SIGSTOP:d}", ACCEL_TIMEOUT=5) for rank, work in cases]
        for (culprit, _), job in zip(cases, jobs, strict=True):
            self.assert_ends(job, [1] * self.hosts)
            self.assertRegex(job.log, rf"rank {culprit} [^\n]*(not responded|not responding)")
            self.assertNotRegex(job.log, "died|killed")

    def test_a_slow_rank_is_named_and_waited_for(self):
        jobs = [self.launch(4, work, 9, "2:3:sleep=9", ACCEL_TIMEOUT=14) for work in WORKS]
        for work, job in zip(WORKS, jobs, strict=True):
            self.assert_ends(job, [0] * self.hosts)
            self.assertRegex(job.log, rf"has waited [\d.]+ s in .*{place_of(work)} for rank 2 \(on {HOST}, alive")
            self.assert_reports(job)

    def test_a_stuck_rank_is_named_at_the_timeout_and_killed(self):
        job = self.launch(4, "train", 9, "2:3:sleep=600", ACCEL_TIMEOUT=4)
        self.assert_ends(job, [1] * self.hosts)
        self.assert_reports(job, rf"gave up on .*{place_of('train')} after 4 s waiting for rank 2 \(on {HOST}, alive")

    def test_a_main_first_section_may_outlast_the_timeout(self):
        job = self.launch(4, "reduce", 1, "0:first:sleep=6", ACCEL_TIMEOUT=4)
        self.assert_ends(job, [0] * self.hosts)
        self.assertRegex(job.log, r"has waited .* for main_first at subject.cpp:\d+ for rank 0 \(.*alive")

    def test_a_rank_killed_in_a_main_first_section_is_noticed(self):
        job = self.start_by_hand(4, "reduce", 1, "0:first:sleep=1", f"0:first:signal={SIGKILL:d}")
        self.assert_ends(job, statuses(0, -SIGKILL))
        self.assert_reports(job, "^rank 0 of 4 .* died.*main_first")

    def test_a_death_is_noticed_though_a_forked_child_lives_on(self):
        for culprit in (0, 2):
            job = self.start_by_hand(4, "reduce", 9, f"{culprit}:3:fork", f"{culprit}:3:exit=7")
            self.assertEqual(job.wait(), statuses(culprit, 7), job.log)
            self.assert_reports(job, f"^rank {culprit} of 4 .* died")

    def test_one_rank_can_have_all_skip_a_step_or_stop(self):
        job = self.launch(4, "train", FOR_EVER, "2:7:skip", "3:20:stop")
        self.assert_ends(job, [0] * self.hosts)
        self.assertEqual(re.findall(r"made (\d+) updates", job.out), ["22"] * 4)  # Steps 0 to 22, but for 7.
        self.assert_reports(
            job, "step 7 was skipped at the request of rank 2", "after step 22 at the request of rank 3"
        )

    def test_no_rank_outlives_a_launcher_that_is_killed(self):
        job = self.launch(4, "train", FOR_EVER, "all:3:say", "1:3:sleep=600")
        job.expect(r"(?s)(is at 3.*){4}")
        job.launcher.kill()
        self.assert_ends(job, [-SIGKILL, 1][: self.hosts])


class Join(JobTest):
    """A program that calls `join` gets exceptions, and accel prints nothing."""

    def joined(self, *cues):
        return self.start_by_hand(4, "train", 9, *cues, SUBJECT_JOIN=1, SUBJECT_WORKERS=1)

    def test_ranks_may_outlive_rank_0(self):
        job = self.joined("2:done:sleep=2")
        self.assert_ends(job, [0] * 4)
        self.assertEqual(job.log, "")

    def test_every_other_rank_gets_an_exception_that_names_the_culprit(self):
        fates = [(f"signal={SIGKILL:d}", -SIGKILL, "died"), ("throw", 1, "failed"), ("return", 0, "finished early")]
        for culprit, (action, status, story) in itertools.product((0, 2), fates):
            with self.subTest(culprit=culprit, action=action):
                job = self.joined(f"{culprit}:3:{action}")
                self.assert_ends(job, [status if rank == culprit else 1 for rank in range(4)])
                self.assertEqual(len(re.findall(rf"caught accel: rank {culprit} of 4 .*{story}", job.out)), 3, job.out)
                self.assertEqual(job.log, "")


class Gloo(Shm):
    backend = "gloo"


class Nccl(Shm):
    """Through the test double of CUDA and NCCL."""

    backend = "nccl"

    def test_a_rank_that_freezes_after_its_last_call_does_not_hold_the_others_in_nccls_teardown(self):
        job = self.start_by_hand(4, "train", 3, f"2:done:signal={SIGSTOP:d}", "all:end:say", ACCEL_TIMEOUT=4)
        self.assertEqual(job.wait(0), [OTHER_RANK_FAILED], job.log)
        job.wait(1, 3)
        self.assertEqual(sorted(re.findall(r"rank (\d) is at end", job.out)), ["0", "1", "3"], job.log)
        self.assert_reports(job, "rank 2 [^\n]*(not responded|not responding)")
