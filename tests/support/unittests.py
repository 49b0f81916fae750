"""Runs a folder's test modules or classes: unittests.py FOLDER NAME...

If any test was skipped and none failed, the status says "skipped".
"""

import sys
import unittest
from pathlib import Path

sys.path[:1] = [sys.argv.pop(1), str(Path(__file__).resolve().parent.parent)]
result = unittest.main(module=None, exit=False, verbosity=2).result
sys.exit(1 if not result.wasSuccessful() or result.testsRun == 0 else 77 if result.skipped else 0)
