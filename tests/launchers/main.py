"""Runs test modules or classes of this folder. If any test was skipped and none failed, the status says "skipped"."""

import sys
import unittest

result = unittest.main(module=None, exit=False, verbosity=2).result
sys.exit(1 if not result.wasSuccessful() or result.testsRun == 0 else 77 if result.skipped else 0)
