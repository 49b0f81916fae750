"""Replays `horovodrun --gloo` on two hosts, because conda-forge's Horovod is built without that mode.

The key-value server and the variables come from Horovod's own library. Usage: horovod_replay.py COMMAND...
"""

import subprocess
import sys

from horovod.runner.common.util.hosts import get_host_assignments, parse_hosts
from horovod.runner.gloo_run import create_run_env_vars, create_slot_env_vars
from horovod.runner.http.http_server import RendezvousServer

slots = get_host_assignments(parse_hosts("algo-1:2,algo-2:2"), 4)
server = RendezvousServer()
job = create_run_env_vars("192.0.2.1", ["eth1"], server.start())
server.init(slots)


def start(slot):
    variables = [f"{name}={value}" for name, value in (job | create_slot_env_vars(slot)).items()]
    return subprocess.Popen(["on", slot.hostname, "env", *variables, *sys.argv[1:]])


ranks = [start(slot) for slot in slots]
sys.exit(max(abs(rank.wait()) for rank in ranks))
