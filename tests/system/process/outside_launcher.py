"""Stands in for torchrun and its kind: outside_launcher.py NAME=VALUE... -- COMMAND...

It starts the command once, or WORLD_SIZE times, from a thread that then ends. It reads their output through a pipe.
"""

import os
import subprocess
import sys
import threading

split = sys.argv.index("--")
variables = os.environ | dict(entry.split("=", 1) for entry in sys.argv[1:split])
reader, writer = os.pipe()
ranks = []


def start():
    for rank in range(int(variables.get("WORLD_SIZE", 1))):
        place = {"RANK": str(rank), "LOCAL_RANK": str(rank)} if "WORLD_SIZE" in variables else {}
        ranks.append(subprocess.Popen(sys.argv[split + 1 :], env=variables | place, stdout=writer, stderr=writer))


thread = threading.Thread(target=start)
thread.start()
thread.join()
os.close(writer)
while block := os.read(reader, 65536):
    os.write(1, block)
sys.exit(max(rank.wait() for rank in ranks))
