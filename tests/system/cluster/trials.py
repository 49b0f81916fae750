"""Runs cluster_check on 4 to 16 hosts whose links are shaped, and checks that it names exactly what was made slow.

The hosts are network namespaces with no route out. They share this machine's cores, so leave it idle meanwhile.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2]))
from support.network import PATH, Network
from support.processes import kill_session, start_session

KINDS = ["healthy", "host", "link", "both"]


def name(host):
    return f"node{host:02}"


def limit(mbit):
    """A burst is 2 ms of traffic."""
    burst = max(int(mbit * 250), 3000)
    return f"rate {mbit}mbit burst {burst} cburst {burst} quantum 60000"


def shape(network, host, mbit, slow_peer, share):
    """All that the host sends goes at `mbit`, and what it sends to `slow_peer` at a share of that."""
    commands = [
        "qdisc add dev wire root handle 1: htb default 1",
        f"class add dev wire parent 1: classid 1:1 htb {limit(mbit)}",
    ]
    if slow_peer is not None:
        commands += [
            f"class add dev wire parent 1: classid 1:2 htb {limit(mbit * share)}",
            f"filter add dev wire parent 1: protocol ip u32 match ip dst {network.address(slow_peer)} flowid 1:2",
        ]
    batch = "".join(f"{command}\n" for command in commands)
    subprocess.run([*network.enter(host), "tc", "-batch", "-"], input=batch, text=True, check=True, env={"PATH": PATH})


def trial(options, kind, seed, folder):
    """Whether the report was exact, and the seconds that the check took."""
    draw = random.Random(f"{kind} {seed}")
    hosts = options.hosts or 4 + seed % 13
    mbit = options.mbit or draw.choice([200, 400, 800])
    slow, *ends = draw.sample(range(hosts), 3)
    slow_hosts = [slow] if kind in ("host", "both") else []
    peers = {ends[0]: ends[1], ends[1]: ends[0]} if kind in ("link", "both") else {}
    with Network(hosts) as network:
        for host in range(hosts):
            shape(network, host, mbit * (options.share if host in slow_hosts else 1), peers.get(host), options.share)
        job = {"NNODES": hosts, "MASTER_ADDR": network.address(0), "CUDA_VISIBLE_DEVICES": -1}
        command = [options.program, "--out", folder, "--instance-type", "none", *options.flags]
        named = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"']
        began = time.monotonic()
        with open(folder / "log", "w") as log:
            processes = [
                start_session(
                    [*network.enter(host), *named, name(host), *command],
                    job | {"NODE_RANK": host},
                    stdout=log,
                    stderr=log,
                )
                for host in range(hosts)
            ]
        try:
            statuses = {process.wait(600) for process in processes}
        finally:
            for process in processes:
                kill_session(process.pid)
        seconds = time.monotonic() - began
    report = json.loads((folder / "report.json").read_text() or "{}")
    links = [sorted(map(name, peers))] if peers else []
    expected = {"ok": kind == "healthy", "slow_hosts": list(map(name, slow_hosts)), "slow_links": links}
    exact = (
        {key: report.get(key) for key in expected} == expected
        and len(report["findings"]) == len(slow_hosts) + len(links)
        and statuses == {0 if kind == "healthy" else 1}
    )
    print(
        f"{'ok' if exact else 'WRONG':6}{kind:8} seed {seed:2}: {hosts:2} hosts at {mbit} Mbit/s, {seconds:3.0f} s",
        flush=True,
    )
    if not exact:
        print(f"expected {expected}\n{(folder / 'log').read_text()}", flush=True)
    return exact, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="build/bench/cluster_check")
    parser.add_argument("--trials", type=int, default=20, help="of each kind")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument(
        "--hosts", type=int, choices=range(4, 65), metavar="4..64", help="in place of 4 to 16 by the seed"
    )
    parser.add_argument("--mbit", type=int, help="a healthy link's rate, in place of 200, 400 or 800 by the seed")
    parser.add_argument("--share", type=float, default=0.5, help="of that rate, for what is slow")
    parser.add_argument("--out", type=Path, help="keep the last trial's report here")
    parser.add_argument("flags", nargs="*", help="for cluster_check, after --")
    options = parser.parse_args()
    if options.trials < 1:
        parser.error("--trials must be at least 1")
    if os.getpid() != 1:
        inside = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
        if subprocess.call([*inside, "true"]) != 0:
            print("Network namespaces cannot be made here.")
            return 77
        return subprocess.call([*inside, sys.executable, "-B", *sys.argv])

    with tempfile.TemporaryDirectory(prefix="accel-cluster-") as scratch:
        folder = options.out or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        seeds = range(options.first, options.first + options.trials)
        results = {kind: [trial(options, kind, seed, folder) for seed in seeds] for kind in options.kinds}
    for kind, outcomes in results.items():
        exact, seconds = zip(*outcomes, strict=True)
        print(f"{kind}: {sum(exact)} of {len(exact)} exact; the longest took {max(seconds):.0f} s")
    return 0 if all(exact for outcomes in results.values() for exact, _ in outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
