import json
import re
import signal
import tempfile

from jobs import DEADLINE, JobTest, by_hand, free_port

MODES = ([], ["--sharded"])


class FlatTrainer(JobTest):
    def start_ranks(self, ranks, steps, mode, folder=None):
        port, folder = free_port(), folder or tempfile.mkdtemp(dir=self.folder)
        return [self.start(by_hand(rank, ranks, port), *mode, str(steps), folder) for rank in range(ranks)]

    def train(self, *arguments):
        """The loss, loss scale and count of skipped steps that were printed, by step."""
        out, _ = self.finish(*self.start_ranks(*arguments))
        lines = re.findall(r"step +(\d+)  loss (\S+)  loss scale (\d+)  skipped (\d+)", out)
        return {int(step): (float(loss), int(scale), int(skipped)) for step, loss, scale, skipped in lines}

    def test_it_learns_and_meets_real_overflow(self):
        log = self.train(2, 150, [])
        self.assertGreater(log[10][0], 1)
        self.assertLess(min(log[step][0] for step in (130, 140, 150)), 0.05)
        self.assertIn(log[150][2], range(1, 15))

    def test_neither_rank_count_nor_sharding_changes_the_run(self):
        loss, *scaling = self.train(1, 20, [])[20]
        for ranks, mode in ((2, []), (3, []), (1, ["--sharded"]), (3, ["--sharded"])):
            other_loss, *other_scaling = self.train(ranks, 20, mode)[20]
            self.assertAlmostEqual(other_loss, loss, delta=1e-3)
            self.assertEqual(other_scaling, scaling)

    def test_it_resumes_exactly_and_on_another_rank_count(self):
        for mode in MODES:
            straight, folder = self.train(2, 60, mode)[60], tempfile.mkdtemp(dir=self.folder)
            self.train(2, 50, mode, folder)
            self.assertEqual(self.train(2, 60, mode, folder), {60: straight})
            resumed = self.train(3, 60, mode, folder)
            self.assertEqual(list(resumed), [60])
            self.assertAlmostEqual(resumed[60][0], straight[0], delta=5e-3)

    def test_a_signal_to_one_rank_saves_and_stops_both(self):
        for mode in MODES:
            ranks = self.start_ranks(2, 10**9, mode)
            self.assertIn("step  10", ranks[0].stdout.readline())
            ranks[1].send_signal(signal.SIGTERM)
            logs = [rank.communicate(timeout=DEADLINE)[1] for rank in ranks]
            self.assertEqual([rank.returncode for rank in ranks], [75, 75], logs)
            self.assertIn("which are saved", logs[0])

    def test_each_layer_leaves_as_it_is_finished(self):
        trace = self.folder / "trace.json"
        self.finish(self.start({"ACCEL_TRACE": trace}, "1", self.folder / "checkpoints"))
        spans = sorted((span for span in json.loads(trace.read_text()) if span["ph"] == "X"), key=lambda s: s["ts"])
        self.assertEqual(
            [span["args"].get("last tensor", span["name"]) for span in spans],
            ["pass", "backward", "head.0", "up.3", "up.2", "up.1", "up.0", "stem.0", "wait"],
        )

    def test_a_bad_argument_gets_the_usage(self):
        for arguments in (["ten"], ["-1"], ["10x"], [""], ["10", "--shard"]):
            self.assert_fails(self.start({}, *arguments), "usage:")
