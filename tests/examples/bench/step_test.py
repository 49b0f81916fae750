"""The step benchmark on a small model. It checks its own results, and fails if they are wrong."""

import re
import unittest

from program import output, run


class Step(unittest.TestCase):
    def test_every_way_to_step_finds_the_same_gradient(self):
        norms = []
        for flags in "", "--sharded", "--overlap --bucket 8K", "--shard gradients", "--shard weights --overlap":
            text = output(f"-g 2 --layers 3 --width 100 --rows 2 --steps 1 {flags}")
            self.assertRegex(text, r"(?m)^local [\d.]+ ms, whole [\d.]+ ms, added -?[\d.]+ ms$")
            self.assertEqual("hidden" in text, "--overlap" in flags)
            norms.append(float(re.search(r"norm (\S+), checks passed", text)[1]))
        self.assertGreater(norms[0], 0)
        self.assertEqual(norms, [norms[0]] * 5)

    def test_a_bad_flag_is_named(self):
        result = run("--wire int8")
        self.assertEqual((result.returncode, result.stderr), (1, "accel: --wire is 'int8'. Choose f16 or bf16.\n"))
        self.assertIn("Choose none, optimizer, gradients or weights", run("--shard all").stderr)
        self.assertIn("--sharded and --shard disagree", run("--sharded --shard weights").stderr)


if __name__ == "__main__":
    unittest.main()
