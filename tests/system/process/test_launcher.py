"""How accel's launcher ends a job, and what it does with the ranks' output. Neither depends on the backend."""

import itertools
import os
import pty
import re
import subprocess
import time
from signal import SIGABRT, SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGPIPE, SIGSTOP, SIGTERM, SIGUSR1

from harness import DEADLINE, FOR_EVER, JobTest
from support.processes import eventually

STARTS = [(1, ""), (2, ""), (1, 1), (2, 1)]  # Ranks, and whether they call join.


class Endings(JobTest):
    def idle_job(self, *cues, **variables):
        job = self.launch(4, "reduce", 9, *cues, "all:3:say", "all:3:sleep=600", **variables)
        job.expect(r"(?s)(is at 3.*){4}")
        return job

    def test_ctrl_c_ends_every_rank(self):
        job = self.idle_job()
        os.killpg(job.launcher.pid, SIGINT)
        self.assert_ends(job, [128 + SIGINT])
        self.assertIn("the job was ended by signal 2 (Interrupt)", job.log)

    def test_a_signal_to_the_launcher_reaches_every_rank_and_even_a_stopped_one(self):
        for number in (SIGTERM, SIGHUP):
            job = self.idle_job(ACCEL_GRACE=600)
            os.kill(job.pid(1), SIGSTOP)
            job.launcher.send_signal(number)
            self.assert_ends(job, [128 + number])

    def test_sigusr1_keeps_its_default_effect_until_the_program_asks_for_it(self):
        job = self.idle_job()
        job.launcher.send_signal(SIGUSR1)
        self.assert_ends(job, [128 + SIGUSR1])

    def test_ranks_that_ignore_a_signal_are_killed_after_the_grace_time(self):
        job = self.idle_job(f"all:0:ignore={SIGTERM:d}", ACCEL_GRACE=0.5)
        job.launcher.terminate()
        self.assert_ends(job, [128 + SIGTERM])
        self.assert_reports(job, *["died"] * ("died" in job.log), "killed 4 ranks .* signal 15 .* 0.5 s.*ACCEL_GRACE")

    def test_a_hangup_is_ignored_under_nohup(self):
        job = self.launch(2, "reduce", 9, f"1:3:signal-launcher={SIGHUP:d}", "1:3:sleep=1", under=["nohup"])
        self.assert_ends(job, [0])

    def test_a_rank_that_dies_before_joining_ends_the_job(self):
        jobs = [self.launch(4, "reduce", 9, f"{rank}:start:signal={SIGKILL:d}") for rank in (0, 2)]
        for rank, job in zip((0, 2), jobs, strict=True):
            self.assert_ends(job, [128 + SIGKILL])
            self.assert_reports(job, f"^rank {rank} was killed by signal 9 .*out of memory")

    def test_a_freeze_that_no_other_rank_can_see_ends_the_job(self):
        cues = [f"1:end:signal={SIGSTOP:d}", f"all:start:signal={SIGSTOP:d}"]
        for job in [self.launch(2, "reduce", 1, cue, ACCEL_TIMEOUT=3) for cue in cues]:
            self.assert_ends(job, [1])
            self.assert_reports(job, r"^rank \d is frozen")

    def test_a_job_that_is_suspended_for_longer_than_its_timeout_goes_on(self):
        job = self.launch(4, "reduce", 9, "2:3:say", "2:3:sleep=1", ACCEL_TIMEOUT=5)
        job.expect("is at 3")
        os.killpg(job.launcher.pid, SIGSTOP)
        time.sleep(6)
        os.killpg(job.launcher.pid, SIGCONT)
        self.assert_ends(job, [0])

    def test_a_program_that_a_rank_left_running_does_not_hold_up_the_launcher(self):
        self.assertEqual(self.launch(2, "reduce", 9, "1:3:fork").wait(), [0])


class Output(JobTest):
    def piped(self, *arguments, **variables):
        return self.launch(*arguments, options={"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}, **variables)

    def test_the_lines_of_8_ranks_stay_whole_and_in_order_in_one_pipe(self):
        job = self.piped(8, "chatter", 1000)
        lines = job.launcher.communicate(timeout=DEADLINE)[0].decode().splitlines()
        self.assert_ends(job, [0])
        for rank in range(8):
            out = [f"out {rank} {n} " + "x" * (9000 if n % 100 == 0 else 9) for n in range(1000)]
            self.assertTrue([line for line in lines if line.startswith(f"out {rank}")] == out)
            err = [f"err {rank} {n}" for n in range(1000)]
            self.assertTrue([line for line in lines if line.startswith(f"err {rank}")] == err)
        self.assertEqual(len(lines), 1 + 8 * 2002)

    def test_what_a_rank_wrote_before_it_aborted_is_not_lost(self):
        job = self.launch(8, "chatter", 1000, "6:500:abort")
        self.assert_ends(job, [128 + SIGABRT])
        self.assertIn("\nout 6 499 xxxxxxxxx\n", job.out)
        self.assertRegex(job.log, r"(?s)\nerr 6 499\n.*an assertion failed\n.*accel: rank 6 was killed by signal 6")

    def test_an_unfinished_line_is_kept_apart_from_the_report(self):
        job = self.piped(2, "reduce", 9, "1:3:mutter", "1:3:exit=7")
        lines = job.launcher.communicate(timeout=DEADLINE)[0].decode().splitlines()
        self.assertIn("no newline", lines)
        self.assertEqual(lines[-1], "accel: rank 1 exited with status 7.")

    def test_sigterm_ends_a_job_whose_output_nobody_reads(self):
        job = self.piped(2, "chatter", FOR_EVER)
        time.sleep(1)  # The pipe fills.
        job.launcher.terminate()
        self.assertIn(job.wait(), ([128 + SIGTERM], [-SIGTERM]))
        self.assertTrue(eventually(lambda: not job.living(), DEADLINE))

    def test_a_slow_reader_gets_everything(self):
        job = self.piped(2, "chatter", 400)
        time.sleep(3)
        self.assertEqual(job.launcher.communicate(timeout=DEADLINE)[0].count(b"\n"), 1 + 2 * 802)

    def test_a_reader_that_goes_away_ends_the_job(self):
        for ranks, cues in [(1, []), (2, []), (2, [f"all:0:ignore={SIGPIPE:d}"])]:
            job = self.piped(ranks, "chatter", FOR_EVER, *cues)
            job.launcher.stdout.read(1000)
            job.launcher.stdout.close()
            self.assert_ends(job, [-SIGPIPE])

    def test_closed_standard_streams_do_no_harm(self):
        for closed, (ranks, join) in itertools.product(("<&-", ">&-", "2>&-", "<&- >&- 2>&-"), STARTS):
            with self.subTest(closed=closed, ranks=ranks, join=join):
                start = self.start_by_hand if join else self.launch
                work = ("echo", 0) if closed == "<&-" else ("chatter", 100)
                job = start(ranks, *work, under=["sh", "-c", f'exec "$@" {closed}', "sh"], SUBJECT_JOIN=join)
                self.assert_ends(job, [0] * len(job.processes))
                self.assertNotRegex(job.out, "caught|read '[^']")

    def test_output_that_cannot_be_written_fails_the_job_once_its_work_is_done(self):
        for ranks, start in [(1, self.launch), (2, self.launch), (2, self.start_by_hand)]:
            with self.subTest(ranks=ranks, start=start.__name__):
                job = start(ranks, "chatter", 100, under=["sh", "-c", 'exec "$@" >/dev/full', "sh"])
                self.assert_ends(job, [1] * len(job.processes))
                self.assertEqual(job.log.count("lost: writing to standard output failed"), len(job.processes), job.log)
                self.assertIn(f"err {ranks - 1} 99\n", job.log)
                job = start(ranks, "chatter", 100, under=["sh", "-c", 'exec "$@" 2>/dev/full', "sh"])
                self.assert_ends(job, [1] * len(job.processes))
                self.assertEqual(job.out.count("is done"), ranks)

    def test_a_rank_that_closes_its_own_output_has_lost_none(self):
        self.assert_ends(self.launch(2, "train", 3, "1:2:silence"), [0])

    def test_only_rank_0_reads_standard_input(self):
        job = self.launch(2, "echo", 0, options={"stdin": subprocess.PIPE})
        job.launcher.communicate(b"one\ntwo\n", timeout=DEADLINE)
        self.assertEqual(sorted(re.findall(r"(\d) read '(.*)', terminal 0", job.out)), [("0", "one"), ("1", "")])

    def test_ranks_know_of_a_terminal_and_it_shows_unfinished_lines(self):
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        self.addCleanup(os.close, terminal)
        os.set_blocking(screen, False)
        shown = bytearray()

        def shows(text):
            with open(screen, "rb", buffering=0, closefd=False) as file:
                shown.extend(file.read(4096) or b"")
            return text in shown

        self.assert_ends(self.launch(2, "echo", 0, options={"stdout": terminal}), [0])
        self.assertTrue(eventually(lambda: shows(b"rank 1 read '', terminal 1"), DEADLINE), shown)
        self.launch(2, "reduce", 9, "1:3:mutter", "1:3:sleep=600", options={"stdout": terminal})
        self.assertTrue(eventually(lambda: shows(b"no newline"), DEADLINE), shown)
