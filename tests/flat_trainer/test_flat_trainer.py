import re

from jobs import JobTest, by_hand, free_port


class FlatTrainer(JobTest):
    def train(self, ranks, *arguments):
        """The loss, loss scale and count of skipped steps that were printed, by step."""
        port = free_port()
        out, _ = self.finish(*(self.start(by_hand(rank, ranks, port), *arguments) for rank in range(ranks)))
        lines = re.findall(r"step +(\d+)  loss (\S+)  loss scale (\d+)  skipped (\d+)", out)
        return {int(step): (float(loss), int(scale), int(skipped)) for step, loss, scale, skipped in lines}

    def test_it_learns_and_meets_real_overflow(self):
        log = self.train(2)
        self.assertGreater(log[10][0], 1)
        self.assertLess(min(log[step][0] for step in (130, 140, 150)), 0.05)
        self.assertIn(log[150][2], range(1, 15))

    def test_the_rank_count_does_not_change_the_run(self):
        loss, *scaling = self.train(1, "20")[20]
        for ranks in (2, 3):
            other_loss, *other_scaling = self.train(ranks, "20")[20]
            self.assertAlmostEqual(other_loss, loss, delta=1e-3)
            self.assertEqual(other_scaling, scaling)

    def test_a_bad_argument_gets_the_usage(self):
        for argument in ("ten", "-1", "10x", ""):
            self.assert_fails(self.start({}, argument), "usage:")
