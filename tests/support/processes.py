"""Starts and finds processes for the process and chaos tests."""

import contextlib
import ctypes
import os
import signal
import stat
import subprocess
import time
from pathlib import Path

PR_SET_PDEATHSIG = 1
LIBC = ctypes.CDLL(None)


def start_session(command, variables, **options):
    """A process that inherits nothing from whatever launched the tests, and dies if they are killed."""

    def prepare():
        LIBC.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        for number in (signal.SIGINT, signal.SIGHUP):  # A script's background job, and nohup, ignore these.
            signal.signal(number, signal.SIG_DFL)

    env = {name: value for name, value in os.environ.items() if name.endswith(("PATH", "SAN_OPTIONS"))}
    env |= {name: str(value) for name, value in variables.items()}
    return subprocess.Popen(list(map(str, command)), env=env, start_new_session=True, preexec_fn=prepare, **options)


def session_members(session):
    """The state of each living process of the session, by process id. An orphan stays in its session."""
    members = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.getsid(int(pid)) == session:
                members[int(pid)] = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    return {pid: state for pid, state in members.items() if state not in "ZX"}


def send(pid, number):
    """Says whether the process was still there."""
    try:
        os.kill(pid, number)
    except ProcessLookupError:
        return False
    return True


def kill_session(session):
    for pid in session_members(session):
        send(pid, signal.SIGKILL)


def eventually(condition, seconds, pause=0.01):
    """The first true value of `condition()`, or its last one."""
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(pause)
    return value


def is_saving(pid, folder):
    """Whether the process has a file of the folder open for writing."""
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            if os.readlink(link).startswith(f"{folder}/") and link.lstat().st_mode & stat.S_IWUSR:
                return True
    return False
