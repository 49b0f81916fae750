"""The example with sharded weights and its own Adafactor must have PyTorch's losses: test_sharded.py PROGRAM"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

(case,) = json.loads((Path(__file__).parents[2] / "support/oracles/adafactor.json").read_text())["cases"]
for ranks in 1, 3, 7:
    environment = {**os.environ, "ACCEL_BACKEND": "shm", "ACCEL_NPROC": str(ranks)}
    text = subprocess.run(sys.argv[1], env=environment, capture_output=True, text=True, timeout=120, check=True).stdout
    losses = map(float, re.findall(r"loss (\S+)", text))
    worst = max(abs(ours / theirs - 1) for ours, theirs in zip(losses, case["losses"], strict=True))
    print(f"{ranks} ranks: the losses differ by up to {worst:.1e}")
    assert worst < 1e-4
