"""ACCEL_RESTARTS: what is restarted, from where, on how many ranks, and what is not."""

import re
import signal

from harness import DEADLINE, FOR_EVER, STOPPED, SUBJECT, JobTest, free_port
from support.processes import eventually, send

KEPT = {"SUBJECT_CHECKPOINTS": "saved", "SUBJECT_SURVIVES": 1, "ACCEL_RESTARTS": 2}


def once(rank, moment, action):
    return f"{rank}:{moment}:once", f"{rank}:{moment}:{action}"


def resumes(job):
    return [int(steps) for steps in re.findall(r"resuming after (\d+) step", job.log)]


class Shm(JobTest):
    lag = 0  # How many steps a rank's host may be ahead of its device.

    def assert_finishes(self, job, ranks, resumed):
        self.assertEqual(set(job.wait()), {0}, job.log)
        self.assertEqual(job.out.count("made 20 updates"), ranks, job.out)
        self.assertEqual(len(resumes(job)), len(resumed), job.log)
        for found, expected in zip(resumes(job), resumed, strict=True):
            self.assertIn(expected - found, range(self.lag + 2), job.log)
        self.assertTrue(eventually(lambda: not job.living(), DEADLINE))
        self.assertEqual([p.name for p in (job.folder / "saved").iterdir() if not p.name.startswith("step-")], [])

    def test_a_killed_rank_costs_at_most_a_step_whichever_it_is(self):
        job = self.launch(4, "train", 20, *once(0, 7, "signal=9"), *once(3, 14, "signal=11"), **KEPT)
        self.assert_finishes(job, 4, [7, 14])
        self.assertEqual(job.log.count("restart 2 of 2, on 4 ranks."), self.hosts)

    def test_a_frozen_rank_is_lost_at_the_timeout(self):
        job = self.launch(4, "train", 20, *once(2, 9, f"signal={signal.SIGSTOP}"), ACCEL_TIMEOUT=8, **KEPT)
        self.assert_finishes(job, 4, [9])

    def test_a_rank_that_dies_before_it_joins_is_not_waited_for(self):
        self.assert_finishes(self.launch(4, "train", 20, *once(3, "start", "signal=9"), **KEPT), 4, [0])

    def test_the_programs_own_error_is_not_retried(self):
        for action, status in (("throw", 1), ("exit=3", 3), ("return=4", 4)):
            job = self.launch(4, "train", 20, f"3:5:{action}", **KEPT)
            self.assertEqual(job.wait(), [1, status][-self.hosts :], job.log)
            self.assertEqual(job.log.count("not restarted, as the program itself has failed"), self.hosts, job.log)
            self.assertNotIn("restart 1", job.log)

    def test_a_signal_still_stops_the_job(self):
        job = self.launch(4, "train", FOR_EVER, "0:3:say", **KEPT)
        job.expect("rank 0 is at 3")
        job.launcher.terminate()
        self.assertEqual(set(job.wait()), {STOPPED}, job.log)
        self.assertNotIn("restart", job.log)


class Gloo(Shm):
    backend = "gloo"


class Nccl(Shm):
    backend = "nccl"
    lag = 2

    def test_a_job_goes_on_without_a_gpu_only_if_it_may(self):
        for allowed, ranks in (({"ACCEL_MIN_RANKS": 3}, 3), ({}, 0)):
            gpus = self.folder / "gpus"
            gpus.write_text("4")
            variables = KEPT | allowed | {"CUDA_DOUBLE_GPUS": gpus, "ACCEL_RESTART_WAIT": 0.5}
            job = self.launch(4, "train", 20, *once(1, 9, "say"), f"1:9:signal={signal.SIGSTOP}", **variables)
            job.expect("rank 1 is at 9")
            gpus.write_text("3")
            send(job.pid(1), signal.SIGKILL)
            if ranks:
                self.assert_finishes(job, ranks, [9])
                self.assertIn("warning: the job goes on with only 3 of its 4 ranks", job.log)
            else:
                self.assertEqual(job.wait(), [128 + signal.SIGKILL])
                self.assertIn("has 3 ranks left, and needs 4", job.log)


class Rules(JobTest):
    def test_restarts_end_at_the_limit_and_when_they_get_no_further(self):
        for limit, restarts, why in ((1, 1, "as ACCEL_RESTARTS is 1"), (99, 3, "no further than 5 steps")):
            job = self.launch(2, "train", 20, "1:5:signal=11", **KEPT | {"ACCEL_RESTARTS": limit})
            self.assertEqual(job.wait(), [128 + signal.SIGSEGV])
            self.assertEqual(resumes(job), [5] * restarts, job.log)
            self.assertIn(why, job.log)

    def test_a_signal_that_comes_with_a_lost_rank_still_stops_the_job(self):
        for how in ("signal=15", "signal-launcher=15", "signal-launcher=10"):
            job = self.launch(3, "train", 20, f"1:5:{how}", "2:5:sleep=1", "2:5:signal=9", **KEPT)
            self.assertEqual((job.wait(), resumes(job)), ([STOPPED], []), job.log)
            self.assertIn("not restarted, as a signal has asked it to stop", job.log)

    def test_a_lone_rank_restarts_from_its_newest_checkpoint(self):
        job = self.launch(1, "train", 20, *once(0, 7, "signal=9"), SUBJECT_EVERY=5, **KEPT)
        self.assertEqual((job.wait(), resumes(job)), ([0], [5]), job.log)

    def test_a_survivor_in_a_long_step_is_given_the_time_to_save_even_with_no_restart(self):
        job = self.launch(2, "train", 20, "0:5:signal=9", "1:5:sleep=4", **KEPT | {"ACCEL_RESTARTS": 0})
        self.assertEqual(job.wait(), [128 + signal.SIGKILL])
        self.assertIn("rank 1 of 2 has saved the 5 steps", job.log)

    def test_survivors_save_under_another_launcher_which_must_do_the_restarting(self):
        job = self.start_by_hand(2, "train", 20, "0:5:signal=9", **KEPT | {"ACCEL_RESTARTS": 0})
        job.wait()
        self.assertEqual([path.name for path in (job.folder / "saved").iterdir()], ["step-000000005.safetensors"])
        for variables in (KEPT, KEPT | {"SUBJECT_JOIN": 1}):
            job = self.start_by_hand(2, "train", 20, **variables)
            self.assertEqual(job.wait(), [1, 1])
            self.assertIn("ACCEL_RESTARTS needs accel's own launcher", job.out + job.log)

    def test_settings_that_cannot_be_obeyed_are_refused(self):
        for variables, why in (
            ({"ACCEL_RESTARTS": "many"}, "ACCEL_RESTARTS is 'many'"),
            ({"ACCEL_MIN_RANKS": 1}, "Set ACCEL_RESTARTS too"),
            ({"ACCEL_RESTARTS": 1, "ACCEL_MIN_RANKS": 3}, "ACCEL_MIN_RANKS is 3, but the job has 2 ranks"),
        ):
            job = self.launch(2, "train", 20, **variables)
            self.assertEqual(job.wait(), [1])
            self.assertIn(why, job.log)


class Hosts(JobTest):
    backend = "gloo"

    def start_host(self, job, host, port, **variables):
        place = {"NNODES": 3, "NODE_RANK": host, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "ACCEL_NPROC": 1}
        settings = KEPT | {"ACCEL_MIN_RANKS": 1, "ACCEL_RESTART_WAIT": 1, "SUBJECT_PRINTS": 1} | variables
        job.start([SUBJECT, "train", FOR_EVER], {"ACCEL_BACKEND": "gloo"} | place | settings)

    def await_steps(self, job):
        seen = len(job.out)
        self.assertTrue(eventually(lambda: job.out[seen:].count("step ") > 30, DEADLINE), job.log)

    def test_the_job_shrinks_without_any_one_host_and_takes_it_in_again(self):
        for victim in (0, 2):
            job, port = self.new_job(), free_port()
            for host in range(3):
                self.start_host(job, host, port)
            self.await_steps(job)
            job.processes[victim].kill()
            job.expect(f"only 2 of its 3 ranks, as host {victim} did not come back")
            job.expect("resuming after")
            self.await_steps(job)
            self.start_host(job, victim, port, ACCEL_RESTART_WAIT=2)  # It is turned away, and the job goes on.
            self.assertEqual(job.wait(3), [1], job.log)
            self.start_host(job, victim, port)
            self.assertTrue(eventually(lambda job=job: len(resumes(job)) == 2, DEADLINE), job.log)
            self.assertEqual(job.log.count("a host has returned, so the job goes on with 3 ranks"), 3, job.log)
            self.await_steps(job)
            job.processes[1].terminate()
            self.assertEqual(sorted(job.wait()), [-signal.SIGKILL, 1, STOPPED, STOPPED, STOPPED], job.log)
            saved = job.expect(r"stopped by a signal after (\d+) steps")[1]
            self.assertIn(f"rank 0 made {saved} updates", job.out)

    def test_a_signal_to_a_launcher_that_waits_for_a_host_stops_all(self):
        job, port = self.new_job(), free_port()
        for host in range(3):
            self.start_host(job, host, port, ACCEL_RESTART_WAIT=600)
        self.await_steps(job)
        job.processes[2].kill()
        self.assertTrue(eventually(lambda: len(job.living()) == 2, DEADLINE))
        job.processes[1].terminate()
        self.assertEqual(job.wait(0, 1), [STOPPED, STOPPED], job.log)

    def test_a_second_launcher_for_a_host_does_not_disturb_the_job(self):
        job, port = self.new_job(), free_port()
        for host in range(3):
            self.start_host(job, host, port)
        self.await_steps(job)
        self.start_host(job, 1, port, ACCEL_TIMEOUT=2)
        self.assertEqual(job.wait(3), [1])
        self.await_steps(job)
        self.assertEqual(resumes(job), [])

    def test_hosts_with_other_settings_are_refused(self):
        for restarts, why in ((3, "the hosts disagree"), (0, "ACCEL_RESTARTS, all need it")):
            job, port = self.new_job(), free_port()
            self.start_host(job, 0, port)
            self.start_host(job, 1, port, ACCEL_RESTARTS=restarts)
            self.assertEqual(job.wait(1), [1])
            self.assertIn(why, job.log)
