"""Stops that come in an awkward way: from a launcher's death or a broken pipe, between phases, or past other handlers.

None depends on the backend.
"""

import os
import pty
import subprocess
import sys
from pathlib import Path
from signal import SIGHUP, SIGINT, SIGKILL, SIGTERM, SIGUSR1

from harness import FOR_EVER, STOPPED, SUBJECT, free_port
from test_signals import SavingTest

WRAPPER = ["sh", "-c", '"$@"; exit', "sh"]


def torchrun(ranks):
    sizes = [f"WORLD_SIZE={ranks}", f"LOCAL_WORLD_SIZE={ranks}"]
    return ["TORCHELASTIC_RUN_ID=none", f"MASTER_PORT={free_port()}", *sizes]


def accelerate(ranks):
    return ["ACCELERATE_USE_CPU=true", f"ACCEL_NPROC={ranks}"]


class Orphans(SavingTest):
    def start(self, command, steps, *cues, **variables):
        job = self.new_job()
        variables = {"ACCEL_BACKEND": "shm", "SUBJECT_CHECKPOINTS": self.checkpoints} | variables
        job.start([*command, SUBJECT, "train", steps, *cues], variables)
        return job

    def under(self, launcher, *arguments, wrapper=(), **variables):
        script = Path(__file__).with_name("outside_launcher.py")
        return self.start([sys.executable, script, *launcher, "--", *wrapper], *arguments, **variables)

    def test_ranks_whose_launcher_dies_save_and_end(self):
        mpirun = ["OMPI_COMM_WORLD_RANK=0", "OMPI_COMM_WORLD_SIZE=1"]
        cases = [(launcher, (), "") for launcher in (torchrun(2), accelerate(1), accelerate(2), mpirun)]
        for launcher, wrapper, join in [*cases, (torchrun(2), WRAPPER, ""), (torchrun(2), (), 1)]:
            with self.subTest(launcher=launcher, wrapper=wrapper, join=join):
                self.start_afresh()
                job = self.under(launcher, FOR_EVER, "0:13:say", wrapper=wrapper, SUBJECT_JOIN=join)
                job.expect("is at 13")
                job.launcher.kill()
                self.assert_leaves_nothing(job)  # The launcher is a zombie meanwhile.
                self.assertGreater(self.saved()[-1], 13)

    def test_an_orphan_that_cannot_save_ends_too(self):
        for checkpoints, grace in [("", 600), (self.checkpoints, 0.5)]:
            cues = ["all:3:say", "all:3:sleep=600"]
            job = self.under(torchrun(2), 9, *cues, SUBJECT_CHECKPOINTS=checkpoints, ACCEL_GRACE=grace)
            job.expect("is at 3")
            job.launcher.kill()
            self.assert_leaves_nothing(job)

    def test_the_end_of_the_launchers_thread_stops_nothing(self):
        self.assert_ends(self.under(torchrun(2), 9, "0:3:sleep=1"), [0])

    def test_a_job_outlives_the_shell_that_put_it_in_the_background(self):
        starts = ["", "nohup", "ACCEL_NPROC=2", "RANK=0 WORLD_SIZE=1", "ACCELERATE_USE_CPU=true nohup"]
        jobs = []
        for start in starts:
            self.start_afresh()
            jobs.append(self.start(["sh", "-c", f'{start} "$@" & wait', "sh"], 9, "0:3:say", "0:3:sleep=2"))
            jobs[-1].expect("is at 3")
            jobs[-1].launcher.kill()
        for job in jobs:
            self.assert_ends(job, [-SIGKILL])
            self.assertIn("rank 0 made 9 updates", job.out, job.log)


class Pipes(SavingTest):
    def piped(self, start, ranks, output, *cues, **variables):
        """A job that prints in every step, and once more after `launch` has returned."""
        self.start_afresh()
        variables |= {"SUBJECT_CHECKPOINTS": self.checkpoints, "SUBJECT_PRINTS": 1}
        return start(ranks, "train", FOR_EVER, *cues, options=output, **variables)

    def test_ctrl_c_saves_though_it_ends_tee_too(self):
        for start, ranks in [(self.launch, 1), (self.launch, 4), (self.start_by_hand, 2)]:
            with self.subTest(start=start.__name__, ranks=ranks):
                reader, writer = os.pipe()
                job = self.piped(start, ranks, {"stdout": writer, "stderr": writer}, "0:13:say", "0:13:sleep=1")
                os.close(writer)
                with open(reader, "rb") as tee:
                    self.assertIn(b"rank 0 is at 13\n", tee)
                    for process in job.processes:
                        os.killpg(process.pid, SIGINT)
                self.assert_ends(job, [STOPPED] * len(job.processes))
                self.assertGreater(self.saved()[-1], 13)

    def test_a_job_whose_reader_goes_away_saves_and_ends(self):
        for ranks, join, status in [(1, "", STOPPED), (2, "", STOPPED), (1, 1, 0)]:  # After join it has its own status.
            with self.subTest(ranks=ranks, join=join):
                job = self.piped(self.launch, ranks, {"stdout": subprocess.PIPE}, SUBJECT_JOIN=join)
                self.assertIn(b"step 13\n", job.launcher.stdout)
                job.launcher.stdout.close()
                self.assert_ends(job, [status])
                self.assertIn(f"stopped by a signal after {self.saved()[-1]} steps", job.log)
                self.assertNotIn("lost", job.log)

    def test_a_job_whose_terminal_is_closed_saves(self):
        for ranks in (1, 2):
            screen, terminal = pty.openpty()
            job = self.piped(self.launch, ranks, {"stdout": terminal, "stderr": terminal})
            os.close(terminal)
            with open(screen, "rb") as lines:
                self.assertIn(b"step 13\r\n", lines)
            os.killpg(job.launcher.pid, SIGHUP)  # As its shell does.
            self.assert_ends(job, [STOPPED])
            self.assertGreater(self.saved()[-1], 13)


class Phases(SavingTest):
    def test_a_signal_between_two_phases_stops_the_second(self):
        earlier = self.new_job().folder
        for ranks, cue in [(1, "0:before:signal"), (4, "2:before:signal"), (4, "2:before:signal-launcher")]:
            with self.subTest(ranks=ranks, cue=cue):
                self.start_afresh()
                cues = [f"{cue}={SIGTERM:d}", "all:before:sleep=1"]
                job = self.train(ranks, FOR_EVER, *cues, SUBJECT_EARLIER_PHASE=earlier)
                self.assertLess(self.assert_stops(job, ranks), 5)

    def test_a_signal_that_no_phase_takes_has_its_usual_effect_after_all(self):
        jobs = []
        for seconds in (0, 600):
            self.start_afresh()
            jobs.append(self.train(1, 3, f"0:done:signal={SIGTERM:d}", f"0:done:sleep={seconds}"))
        for job in jobs:
            self.assert_ends(job, [-SIGTERM])
        self.assertIn("is done", jobs[0].out)
        self.assertIn("a signal will take effect in 10 s", jobs[1].log)

    def test_a_signal_before_the_first_phase_has_its_usual_effect_at_once(self):
        self.assert_ends(self.train(1, 3, f"0:before:signal={SIGTERM:d}"), [-SIGTERM])


class Handlers(SavingTest):
    def test_a_handler_that_checkpoints_displaced_is_warned_of(self):
        job = self.train(1, FOR_EVER, f"0:before:handle={SIGTERM:d}", f"0:3:signal={SIGTERM:d}")
        self.assert_stops(job, 1)
        self.assertEqual(job.log.count("own handler for it did not run"), 1, job.log)

    def test_a_handler_that_displaces_checkpoints_is_warned_of_and_stays(self):
        cues = [f"0:3:handle={SIGUSR1:d}", f"0:5:signal={SIGUSR1:d}", f"0:end:signal={SIGUSR1:d}"]
        job = self.train(1, 9, *cues, ACCEL_RANK=0)
        self.assert_ends(job, [0])
        self.assert_reports(job, "^warning: the program's handler for SIGUSR1 has replaced")
        self.assertEqual(job.out.count("the handler ran"), 2)

    def test_a_program_that_handles_sighup_keeps_it(self):
        job = self.train(1, 9, f"0:before:handle={SIGHUP:d}", f"0:3:signal={SIGHUP:d}")
        self.assert_ends(job, [0])
        self.assert_reports(job)
        self.assertIn("the handler ran", job.out)

    def test_a_forked_worker_dies_of_signals_as_usual(self):
        job = self.train(2, 9, *(f"all:3:worker={number:d}" for number in (SIGTERM, SIGINT, SIGUSR1, SIGHUP)))
        self.assert_ends(job, [0])
        self.assertEqual(job.out.count("made 9 updates"), 2)

    def test_a_forked_worker_may_exit(self):
        for join in ("", 1, "static"):
            with self.subTest(join=join):
                variables = {"SUBJECT_CHECKPOINTS": self.new_job().folder, "SUBJECT_JOIN": join}
                job = self.start_by_hand(2, "train", 9, "all:3:worker", **variables)
                self.assert_ends(job, [0, 0])
                self.assertEqual(job.out.count("made 9 updates"), 2)
