"""Hosts that are network namespaces on one switch, with no route out. Use it inside a user namespace."""

import os
import subprocess
from pathlib import Path

from support.processes import eventually, start_session

PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


class Network:
    def __init__(self, hosts):
        self.holders = [start_session(["unshare", "--net", "sleep", "infinity"], {}) for _ in range(hosts + 1)]
        for holder in self.holders:
            eventually(lambda holder=holder: Path(f"/proc/{holder.pid}/comm").read_text() == "sleep\n", 30)
        self.switch = hosts
        self.ip(self.switch, "link add switch type bridge", "link set switch up")
        for host in range(hosts):
            cable = f"link add port{host} type veth peer name wire netns {self.holders[host].pid}"
            self.ip(self.switch, cable, f"link set port{host} master switch up")
            self.ip(host, f"address add {self.address(host)}/24 dev wire", "link set wire up", "link set lo up")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for holder in self.holders:
            holder.kill()
            holder.wait()

    @staticmethod
    def address(host):
        return f"192.0.2.{host + 1}"

    def enter(self, host):
        """The start of a command that runs there."""
        return ["nsenter", "--target", str(self.holders[host].pid), "--net"]

    def ip(self, host, *commands):
        batch = "".join(f"{command}\n" for command in commands)
        subprocess.run([*self.enter(host), "ip", "-batch", "-"], input=batch, text=True, check=True, env={"PATH": PATH})

    def set_link(self, host, state):
        self.ip(self.switch, f"link set port{host} {state}")
